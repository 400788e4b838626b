/* Builds datatypes with an MPI library, and prints what it makes of them.
 *
 * Standard input holds one type after another, in prefix form:
 *     NAME  LISTS (LENGTH VALUE...)...  TYPES TYPE...
 * For each it prints a line: size, lower bound, extent, true lower bound, true
 * extent, and in hex the packed bytes of memory filled by pattern(). */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LISTS = 7, MAX_VALUES = 512, MAX_TYPES = 8, REACH = 1 << 20 };

static unsigned char pattern(long disp) { return (uint32_t)disp * 2654435761u >> 24; }

static int number(int most) {
    int n;
    if (scanf("%d", &n) != 1 || n > most) exit(2);
    return n;
}

static MPI_Datatype read_type(void) {
    char name[32];
    int a[MAX_LISTS][MAX_VALUES], len[MAX_LISTS];
    MPI_Aint bytes[MAX_VALUES]; /* the second list again */
    MPI_Datatype in[MAX_TYPES], t;
    if (scanf("%31s", name) != 1) return MPI_DATATYPE_NULL;
    int lists = number(MAX_LISTS);
    for (int i = 0; i < lists; i++) {
        len[i] = number(MAX_VALUES);
        for (int j = 0; j < len[i]; j++) a[i][j] = number(INT32_MAX);
    }
    for (int j = 0; lists > 1 && j < len[1]; j++) bytes[j] = a[1][j];
    int types = number(MAX_TYPES);
    for (int i = 0; i < types; i++) in[i] = read_type();

#define IS(s) (!strcmp(name, s))
#define BASIC(s, type) if (IS(s)) return type
    BASIC("bool", MPI_C_BOOL);
    BASIC("int8", MPI_INT8_T);
    BASIC("int16", MPI_INT16_T);
    BASIC("int32", MPI_INT32_T);
    BASIC("int64", MPI_INT64_T);
    BASIC("uint8", MPI_UINT8_T);
    BASIC("uint16", MPI_UINT16_T);
    BASIC("uint32", MPI_UINT32_T);
    BASIC("uint64", MPI_UINT64_T);
    BASIC("float32", MPI_FLOAT);
    BASIC("float64", MPI_DOUBLE);
    BASIC("complex64", MPI_C_FLOAT_COMPLEX);
    BASIC("complex128", MPI_C_DOUBLE_COMPLEX);

    const int orders[] = {MPI_ORDER_C, MPI_ORDER_FORTRAN};
    const int distributions[] = {MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
    if (IS("Contiguous")) MPI_Type_contiguous(*a[0], *in, &t);
    else if (IS("Vector")) MPI_Type_vector(*a[0], *a[1], *a[2], *in, &t);
    else if (IS("Hvector")) MPI_Type_create_hvector(*a[0], *a[1], *a[2], *in, &t);
    else if (IS("Indexed")) MPI_Type_indexed(len[1], a[0], a[1], *in, &t);
    else if (IS("Hindexed")) MPI_Type_create_hindexed(len[1], a[0], bytes, *in, &t);
    else if (IS("IndexedBlock")) MPI_Type_create_indexed_block(len[1], *a[0], a[1], *in, &t);
    else if (IS("HindexedBlock")) MPI_Type_create_hindexed_block(len[1], *a[0], bytes, *in, &t);
    else if (IS("Struct")) MPI_Type_create_struct(types, a[0], bytes, in, &t);
    else if (IS("Resized")) MPI_Type_create_resized(*in, *a[0], *a[1], &t);
    else if (IS("Subarray")) MPI_Type_create_subarray(len[0], a[0], a[1], a[2], orders[*a[3]], *in, &t);
    else if (IS("Darray")) {
        for (int i = 0; i < len[2]; i++) {
            a[3][i] = distributions[a[3][i]];
            if (a[4][i] == 0) a[4][i] = MPI_DISTRIBUTE_DFLT_DARG;
        }
        MPI_Type_create_darray(*a[0], *a[1], len[2], a[2], a[3], a[4], a[5], orders[*a[6]], *in, &t);
    } else exit(2);
    return t;
}

int main(int argc, char **argv) {
    static unsigned char memory[2 * REACH], packed[REACH];
    MPI_Init(&argc, &argv);
    for (long i = -REACH; i < REACH; i++) memory[REACH + i] = pattern(i);
    for (MPI_Datatype t; (t = read_type()) != MPI_DATATYPE_NULL;) {
        MPI_Aint lb, extent, true_lb, true_extent;
        int size, at = 0;
        MPI_Type_commit(&t);
        MPI_Type_size(t, &size);
        MPI_Type_get_extent(t, &lb, &extent);
        MPI_Type_get_true_extent(t, &true_lb, &true_extent);
        MPI_Pack(memory + REACH, 1, t, packed, sizeof packed, &at, MPI_COMM_SELF);
        printf("%d %ld %ld %ld %ld ", size, (long)lb, (long)extent, (long)true_lb, (long)true_extent);
        for (int i = 0; i < at; i++) printf("%02x", packed[i]);
        putchar('\n');
    }
    return MPI_Finalize();
}
