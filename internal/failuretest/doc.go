// Package failuretest holds the tests that kill, stop, starve and pester the ranks
// of real jobs. Each job is the test binary itself, run again by package launch.
//
// Variables select the tests that need time or privileges. One that is asked for
// fails where it cannot run.
//
//	TEST_KILLS=200  this many seeded kills on each transport
//	TEST_VERBS=1    an RDMA device, as scripts/softroce-vm has
//	TEST_NETNS=1    network and mount namespaces: root, ip, nft and unshare
//	TEST_CGROUP=1   a memory cgroup below the current one
package failuretest
