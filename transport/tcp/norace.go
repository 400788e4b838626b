//go:build !race

package tcp

func beforeSend()   {}
func afterReceive() {}
