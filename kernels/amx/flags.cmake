inferop_add_kernels(PROCESSOR "x86_64|AMD64"
    FLAGS -O2 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512bf16 -mfma -mamx-tile -mamx-bf16 -mamx-int8)
