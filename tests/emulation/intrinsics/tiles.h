/* AMX, by the model. As on a CPU, each thread has its own tiles. */
#ifndef TEST_EMULATION_TILES_H
#define TEST_EMULATION_TILES_H

#include "lanes.h"

extern _Thread_local model_tiles emulated_tiles;

#define _tile_loadconfig(from) model_configure(&emulated_tiles, from)
#define _tile_storeconfig(to) ((void)memcpy(to, &emulated_tiles.config, sizeof emulated_tiles.config))
#define _tile_release() model_release(&emulated_tiles)
#define _tile_zero(tile) model_zero(&emulated_tiles, tile)
#define _tile_loadd(tile, from, stride) model_load(&emulated_tiles, tile, from, stride)
#define _tile_stream_loadd _tile_loadd
#define _tile_stored(tile, to, stride) model_store(&emulated_tiles, tile, to, stride)
#define _tile_dpbuud(c, a, b) model_multiply(&emulated_tiles, c, a, b, MODEL_U8_U8)
#define _tile_dpbusd(c, a, b) model_multiply(&emulated_tiles, c, a, b, MODEL_U8_I8)
#define _tile_dpbsud(c, a, b) model_multiply(&emulated_tiles, c, a, b, MODEL_I8_U8)
#define _tile_dpbssd(c, a, b) model_multiply(&emulated_tiles, c, a, b, MODEL_I8_I8)
#define _tile_dpbf16ps(c, a, b) model_multiply(&emulated_tiles, c, a, b, MODEL_BF16)

#endif
