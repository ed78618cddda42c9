# The templates say what to unroll. All that -O3 would add is copies of their loops, and half again the time to compile.
inferop_add_kernels(PROCESSOR "x86_64|AMD64" FLAGS -O2 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c
    EXTENSIONS vnni=-mavx512vnni bf16=-mavx512bf16)
