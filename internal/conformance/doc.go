// Package conformance tests the public API as a whole. It has only tests.
//
// A case is a function that every rank of a world runs. Each runs on every
// configuration of launcher and transports, at 1, 2, 3 and 8 ranks, and most for
// each flavor of window. Subtests are named configuration/ranks/case/flavor:
//
//	go test ./internal/conformance -run 'Conformance/processes-tcp/3/Sizes/dynamic'
//
// -seed changes the random cases and the simulated adapter, and -watchdog the time
// that a case may take. -short does less of everything, for emulated processors.
// TEST_VERBS=1 insists on an RDMA device, and TEST_HUGE=1 adds transfers of more
// than 4 GiB, which need 9 GiB of memory.
package conformance
