inferop_add_accelerator(ascend cann)
