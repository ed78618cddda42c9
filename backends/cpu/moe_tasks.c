#include "cpu/moe_tasks.h"

#define AMPLE_TASKS_PER_THREAD 16 /* with which the last task of any thread hardly matters */
#define NARROWING 4

static bool are_equally_tall(const iop_expert_rows *blocks, int64_t count) {
    for (int64_t i = 1; i < count; i++)
        if (blocks[i].pairs.count != blocks[0].pairs.count) return false;
    return true;
}

/* Not qsort, which may allocate. */
static void put_tallest_first(iop_expert_rows *blocks, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        const iop_expert_rows block = blocks[i];
        int64_t place = i;
        for (; place > 0 && blocks[place - 1].pairs.count < block.pairs.count; place--)
            blocks[place] = blocks[place - 1];
        blocks[place] = block;
    }
}

static int64_t tasks_of(const iop_expert_tier *tier) {
    return tier->row_blocks * tier->column_blocks;
}

/* Equal tasks for all threads if there is such a cut. Otherwise the last round's tasks are the shortest, and cut again.
 */
static void even_out(iop_expert_tasks *t, iop_expert_rows *blocks, int64_t threads, iop_widths widths) {
    const int64_t cuts = t->wide.column_blocks, panels = iop_ceil_div(t->columns, IOP_PANEL_COLUMNS);
    if (tasks_of(&t->wide) % threads == 0 && panels % cuts == 0 && are_equally_tall(blocks, t->wide.row_blocks)) {
        t->wide.unit = IOP_PANEL_COLUMNS;
        return;
    }
    put_tallest_first(blocks, t->wide.row_blocks);
    t->narrow.row_blocks = iop_min(t->wide.row_blocks, iop_ceil_div(threads, cuts));
    t->narrow.column_blocks = iop_max(cuts, iop_min(iop_min(panels, NARROWING * cuts), t->columns / widths.narrowest));
    t->wide.row_blocks -= t->narrow.row_blocks;
}

iop_expert_tasks iop_cut_experts(const iop_call *call, iop_expert_rows *blocks, int64_t block_count, double work,
                                 int64_t columns, iop_widths widths) {
    iop_expert_tasks t = {blocks, columns, {block_count, 0, IOP_COLUMN_UNIT}, {0, 0, IOP_PANEL_COLUMNS}, 0};
    if (block_count == 0) return t;
    t.wide.column_blocks = iop_column_blocks(call, work, block_count, columns, widths);
    const int64_t threads = iop_useful_threads(call, work);
    if (threads > 1 && tasks_of(&t.wide) < AMPLE_TASKS_PER_THREAD * threads) even_out(&t, blocks, threads, widths);
    t.count = tasks_of(&t.wide) + tasks_of(&t.narrow);
    return t;
}

const iop_expert_rows *iop_expert_task(const iop_expert_tasks *tasks, int64_t task, iop_span *columns) {
    const bool late = task >= tasks_of(&tasks->wide);
    const iop_expert_tier *tier = late ? &tasks->narrow : &tasks->wide;
    if (late) task -= tasks_of(&tasks->wide);
    *columns = iop_column_block(tasks->columns, tier->unit, tier->column_blocks, task % tier->column_blocks);
    return &tasks->blocks[(late ? tasks->wide.row_blocks : 0) + task / tier->column_blocks];
}
