// Plain declarations for libibverbs calls, so that Go compiles without its header.
// Functions return 0 or an errno value unless they say otherwise.
#include <stdbool.h>
#include <stdint.h>

typedef uintptr_t shim_handle;

// These mirror the types of package nic, field for field.
typedef struct { uint64_t address; uint32_t length, key; } shim_piece;
typedef struct { uint64_t id; shim_piece piece; } shim_receive;
typedef struct { shim_handle handle; uint32_t local_key, remote_key; } shim_region;
typedef struct {
	uint64_t id, remote, operand, swap;
	uint32_t key, immediate, length;
	uint16_t pieces;
	uint8_t op, flags;
} shim_request;
typedef struct {
	uint64_t id;
	uint32_t queue_pair, length, immediate;
	uint8_t status;
	bool is_signal;
} shim_completion;
typedef struct {
	uint8_t gid[16];
	uint32_t queue_pair, send_psn, receive_psn;
	uint16_t lid, mtu;
	bool global;
	uint8_t gid_index, reads_out, reads_in, timeout, retries, not_ready_timer, not_readies;
} shim_path;

typedef struct { char text[64]; } shim_name;
typedef struct {
	shim_handle context, domain, channel, receives;
	int notices, faults;
} shim_device;
typedef struct {
	bool infiniband, iwarp, atomics;
	int ports, depth, receives, completions, pieces, reads_out, reads_in;
} shim_device_info;
typedef struct {
	bool active, ethernet, needs_global;
	uint16_t lid;
	uint32_t max_message;
	int mtu, gids, pkeys;
} shim_port_info;
typedef struct {
	shim_handle sends, receives;
	int depth, pieces, inline_bytes, port, pkey_index;
	bool atomics;
} shim_pair_config;

// Returns NULL, or why the library cannot be used.
const char *shim_load(void);
// *count is the capacity of names, and then how many were filled.
int shim_list(shim_name *names, int *count);
int shim_open(const char *name, shim_device *d);
int shim_prepare(shim_device *d, int receives);
// Releases whatever shim_open and shim_prepare made.
int shim_close(shim_device *d);
int shim_query_device(shim_device *d, shim_device_info *out);
int shim_query_port(shim_device *d, int port, shim_port_info *out);
int shim_query_gid(shim_device *d, int port, int index, uint8_t *out);
int shim_query_pkey(shim_device *d, int port, int index, uint16_t *out);
int shim_register(shim_device *d, uint64_t address, uint64_t length, int access, shim_region *out);
int shim_deregister(shim_handle region);
int shim_post_receives(shim_device *d, shim_receive *receives, int n);
void shim_clear_notices(shim_device *d);
// Returns the next error's description, or NULL.
const char *shim_next_fault(shim_device *d, uint32_t *queue_pair);
int shim_create_cq(shim_device *d, int entries, shim_handle *out);
int shim_destroy_cq(shim_handle cq);
int shim_arm(shim_handle cq);
// Returns how many, or a negative number.
int shim_poll(shim_handle cq, shim_completion *out, int n);
int shim_create_pair(shim_device *d, shim_pair_config *c, shim_handle *out, uint32_t *number);
int shim_connect(shim_handle pair, int port, shim_path *p);
int shim_post(shim_handle pair, shim_request *chain, int n, shim_piece *pieces);
int shim_halt(shim_handle pair);
int shim_destroy_pair(shim_handle pair);
