inferop_add_kernels(PROCESSOR "x86_64|AMD64" FLAGS -O2 -mavx2 -mfma -mf16c -mavxvnni)
