inferop_add_kernels(PROCESSOR "x86_64|AMD64" FLAGS -mavx512f -mamx-tile -mamx-bf16 -mamx-int8)
