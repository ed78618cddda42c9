#include "other_library.h"

#ifdef HAVE_TILES
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

/* Palette 1, and only tiles 0 and 1: three rows of 8 bytes. */
static const _Alignas(64) uint8_t own[64] = {[0] = 1, [16] = 8, [18] = 8, [48] = 3, [49] = 3};

void other_library_configure(void) {
    _tile_loadconfig(own);
}

void other_library_release(void) {
    _tile_release();
}

tile_owner owner_of_tiles(void) {
    _Alignas(64) uint8_t found[64] = {0};
    _tile_storeconfig(found);
    __asm__ volatile("" : : "r"(found) : "memory"); /* gcc takes the intrinsic to write only 8 bytes */
    return found[0] == 0                         ? TILES_RELEASED
           : memcmp(found, own, sizeof own) == 0 ? TILES_OF_OTHER_LIBRARY
                                                 : TILES_UNKNOWN;
}
#else
#include <stdlib.h>

/* A build without tiles has no amx level, and so skips the tests that call these. */
void other_library_configure(void) {
    abort();
}

void other_library_release(void) {
    abort();
}

tile_owner owner_of_tiles(void) {
    abort();
}
#endif
