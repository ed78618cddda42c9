/* Runs a fuzz target on the files that its arguments name, without libFuzzer. */
#include "mapped_file.h"
#include "target.h"

int main(int argc, char **argv) {
    require(argc > 1, "no files were given");
    for (int i = 1; i < argc; i++) {
        mapped_file file;
        problem why = {0};
        puts(argv[i]);
        require(map_file(&file, argv[i], &why), why.text);
        uint8_t *exact = malloc(file.size); /* so that the sanitizer sees its end */
        require(exact != NULL, "no memory");
        LLVMFuzzerTestOneInput(memcpy(exact, file.bytes, file.size), file.size);
        free(exact);
        unmap_file(&file);
    }
    return 0;
}
