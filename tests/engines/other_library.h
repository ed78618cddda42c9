/* Stands for another library that uses AMX on the same thread, with tiles of another shape. */
#ifndef TEST_OTHER_LIBRARY_H
#define TEST_OTHER_LIBRARY_H

typedef enum tile_owner { TILES_RELEASED, TILES_OF_OTHER_LIBRARY, TILES_UNKNOWN } tile_owner;

void other_library_configure(void);
void other_library_release(void);

/* Whose configuration the calling thread has. */
tile_owner owner_of_tiles(void);

#endif
