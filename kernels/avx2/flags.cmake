inferop_add_kernels(PROCESSOR "x86_64|AMD64" FLAGS -mavx2 -mfma -mf16c)
