package tcp

import (
	"testing"

	"github.com/rma/rma/transport/transporttest"
)

func TestContract(t *testing.T) { transporttest.Run(t, Open) }
