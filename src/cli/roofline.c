#include "roofline.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "text.h"

/* In pixels. */
enum { WIDTH = 880, LEFT = 72, RIGHT = 856, TOP = 64, BOTTOM = 424, KEY_TOP = 490, KEY_LINE = 19, RADIUS = 8 };
enum { KEY_COLUMN = 412, SHARE_WIDTH = 38, NAME_CHARACTERS = 44 };

typedef struct roof {
    double bandwidth, peak, integer_peak; /* 0 where no probe ran */
} roof;

/* The logarithms of an axis' ends. */
typedef struct range {
    double low, high;
} range;

typedef struct chart {
    FILE *svg;
    const lineup *field;
    const schedule *jobs;
    roof roofs[MAX_CONTENDERS];
    int roof_count, points;
    range x, y;
} chart;

static bool is_drawn(const job *j) {
    return j->measured && j->results->operations > 0 && j->results->bytes > 0 && j->results->seconds > 0;
}

static double intensity(const measurement *m) {
    return m->operations / m->bytes;
}

static double speed(const measurement *m) {
    return m->operations / m->seconds;
}

/* The median of one rate over the jobs. The bandwidth of data that stays in a cache counts only if there is no other.
 */
static double typical_rate(const chart *c, int side, size_t field, double *scratch) {
    size_t count = 0;
    for (int cached = 0; cached <= 1 && count == 0; cached++) {
        for (const job *j = c->jobs->first; j; j = j->next) {
            const measurement *m = &j->results[side];
            const double rate = *(const double *)((const char *)m + field);
            const bool counts =
                cached || field != offsetof(measurement, bandwidth) || !is_cached(&c->field->machines[side], m);
            if (is_drawn(j) && rate > 0 && counts) scratch[count++] = rate;
        }
    }
    return count ? median(scratch, count) : 0;
}

static void include(range *r, double value) {
    if (value > 0 && isfinite(value)) *r = (range){fmin(r->low, log10(value)), fmax(r->high, log10(value))};
}

static void choose_ranges(chart *c) {
    c->x = c->y = (range){INFINITY, -INFINITY};
    for (const job *j = c->jobs->first; j; j = j->next) {
        for (int side = 0; is_drawn(j) && side < c->field->count; side++) {
            include(&c->x, intensity(&j->results[side]));
            include(&c->y, speed(&j->results[side]));
        }
    }
    for (const roof *r = c->roofs; r < c->roofs + c->roof_count; r++) {
        const double top = fmax(r->peak, r->integer_peak);
        include(&c->x, 8 * top / r->bandwidth); /* room for the peak's label */
        include(&c->x, r->peak / r->bandwidth / 8);
        include(&c->y, top);
    }
    c->x = (range){c->x.low - 0.2, c->x.high + 0.2};
    include(&c->y, c->roofs->bandwidth * pow(10, c->x.low));
    c->y = (range){c->y.low - 0.15, c->y.high + 0.2};
}

static double x_of(const chart *c, double value) {
    return LEFT + (log10(value) - c->x.low) / (c->x.high - c->x.low) * (RIGHT - LEFT);
}

static double y_of(const chart *c, double value) {
    return BOTTOM - (log10(value) - c->y.low) / (c->y.high - c->y.low) * (BOTTOM - TOP);
}

/* Calls `draw` at each power of ten in the range, and in a short one at twice and five times that too. */
static void for_each_tick(const chart *c, range r, void (*draw)(const chart *, double)) {
    static const double factors[] = {1, 2, 5};
    for (int power = (int)floor(r.low); power <= r.high; power++) {
        for (size_t i = 0; i < (r.high - r.low < 4 ? COUNT(factors) : 1); i++) {
            const double value = factors[i] * pow(10, power);
            if (log10(value) >= r.low && log10(value) <= r.high) draw(c, value);
        }
    }
}

static void draw_x_tick(const chart *c, double value) {
    fprintf(c->svg, "<path d='M%.1f %dV%d' stroke='#e4e4e4'/><text x='%.1f' y='%d' text-anchor='middle'>%g</text>\n",
            x_of(c, value), TOP, BOTTOM, x_of(c, value), BOTTOM + 17, value);
}

static void draw_y_tick(const chart *c, double value) {
    fprintf(c->svg, "<path d='M%d %.1fH%d' stroke='#e4e4e4'/><text x='%d' y='%.1f' text-anchor='end'>%g</text>\n", LEFT,
            y_of(c, value), RIGHT, LEFT - 6, y_of(c, value) + 4, value * 1e-9);
}

static void draw_axes(const chart *c) {
    for_each_tick(c, c->x, draw_x_tick);
    for_each_tick(c, c->y, draw_y_tick);
    fprintf(c->svg, "<path d='M%d %dV%dH%d' fill='none' stroke='#777'/>\n", LEFT, TOP, BOTTOM, RIGHT);
    fprintf(c->svg, "<text x='%d' y='%d' text-anchor='middle'>operations per byte</text>\n", (LEFT + RIGHT) / 2,
            BOTTOM + 38);
    fprintf(c->svg, "<text transform='translate(18 %d) rotate(-90)' text-anchor='middle'>GOP/s</text>\n",
            (TOP + BOTTOM) / 2);
}

static void draw_peak(const chart *c, const roof *r, double peak, const char *name, const char *style) {
    if (peak <= 0) return;
    const double ridge = fmax(LEFT, x_of(c, peak / r->bandwidth)), y = y_of(c, peak);
    const double clear_of_slope = fmax(ridge, x_of(c, fmax(r->peak, r->integer_peak) / r->bandwidth));
    fprintf(c->svg, "<path d='M%.1f %.1fH%d' %s/>", ridge, y, RIGHT, style);
    fprintf(c->svg, "<text x='%.1f' y='%.1f'>%s %.0f GOP/s</text>\n", clear_of_slope + 8, y - 10, name, peak * 1e-9);
}

static void draw_roof(const chart *c, const roof *r) {
    const char *style = r == c->roofs ? "stroke='#222' stroke-width='2'" : "stroke='#222' stroke-dasharray='6 4'";
    const double peak = fmax(r->peak, r->integer_peak);
    const double low = fmax(r->bandwidth * pow(10, c->x.low), pow(10, c->y.low));
    const double high = peak > 0 ? peak : fmin(r->bandwidth * pow(10, c->x.high), pow(10, c->y.high));
    const double x0 = x_of(c, low / r->bandwidth), y0 = y_of(c, low);
    const double x1 = x_of(c, high / r->bandwidth), y1 = y_of(c, high);
    fprintf(c->svg, "<path d='M%.1f %.1fL%.1f %.1f' %s/>", x0, y0, x1, y1, style);
    fprintf(
        c->svg,
        "<text transform='translate(%.1f %.1f) rotate(%.1f)' y='-12' text-anchor='middle'>memory %.1f GB/s</text>\n",
        (x0 + x1) / 2, (y0 + y1) / 2, atan2(y1 - y0, x1 - x0) * 180 / M_PI, r->bandwidth * 1e-9);
    draw_peak(c, r, r->peak, "float peak", style);
    draw_peak(c, r, r->integer_peak, "8-bit peak", style);
}

static const char *colour_of(const char *op) {
    static const char *const colours[][2] = {{"linear", "#0072b2"},
                                             {"attention", "#d55e00"},
                                             {"moe_experts", "#009e73"},
                                             {"mla_attention", "#aa4499"},
                                             {"mla_preprocess", "#997700"}};
    for (size_t i = 0; i < COUNT(colours); i++) {
        if (strcmp(colours[i][0], op) == 0) return colours[i][1];
    }
    return "#555555";
}

/* The first backend's marks are filled, and the second's hollow. */
static void draw_mark(const chart *c, double x, double y, const job *j, int side, int number) {
    const char *colour = colour_of(j->results->op);
    fputs("<g><title>", c->svg);
    print_xml_text(c->svg, j->name);
    fprintf(c->svg, "</title><circle cx='%.1f' cy='%.1f' r='%d' fill='%s' stroke='%s'/>", x, y, RADIUS,
            side ? "white" : colour, side ? colour : "white");
    fprintf(c->svg, "<text x='%.1f' y='%.1f' text-anchor='middle' font-size='9' fill='%s'>%d</text></g>\n", x, y + 3.2,
            side ? colour : "white", number);
}

static void draw_key_entry(const chart *c, const job *j, int index) {
    const int rows = (c->points + 1) / 2, x = 44 + index / rows * KEY_COLUMN, y = KEY_TOP + index % rows * KEY_LINE;
    draw_mark(c, x, y, j, 0, index + 1);
    /* A path says most at its end. */
    const char *name = j->name + (size_t)fmax(0, (double)strlen(j->name) - NAME_CHARACTERS);
    while ((*name & 0xc0) == 0x80)
        name++;
    const int shares_end = x + 6 + SHARE_WIDTH * c->field->count;
    fprintf(c->svg, "<text x='%d' y='%d' font-size='11' text-anchor='end'>", shares_end, y + 4);
    for (const measurement *m = j->results; m < j->results + c->field->count; m++)
        fprintf(c->svg, "%s%.0f%%", m == j->results ? "" : " / ", 100 * m->limit_seconds / m->seconds);
    fprintf(c->svg, "</text><text x='%d' y='%d' font-size='11'>%s", shares_end + 10, y + 4,
            name == j->name ? "" : "...");
    print_xml_text(c->svg, name);
    fputs("</text>\n", c->svg);
}

static void draw_jobs(const chart *c) {
    int index = 0;
    for (const job *j = c->jobs->first; j; j = j->next) {
        if (!is_drawn(j)) continue;
        for (int side = c->field->count - 1; side >= 0; side--) {
            const measurement *m = &j->results[side];
            if (m->seconds > 0) draw_mark(c, x_of(c, intensity(m)), y_of(c, speed(m)), j, side, index + 1);
        }
        draw_key_entry(c, j, index++);
    }
}

static void draw_heading(const chart *c) {
    const iop_context_info info = describe_context(c->field->machines->memory.ctx);
    fprintf(c->svg, "<text x='%d' y='26' font-size='16' font-weight='bold'>inferop on ", LEFT);
    print_xml_text(c->svg, info.device_name);
    if (!c->field->machines->on_device) fprintf(c->svg, ", %d thread%s", info.threads, info.threads == 1 ? "" : "s");
    fprintf(c->svg, "</text>\n<text x='%d' y='46'>", LEFT);
    for (int side = 0; side < c->field->count; side++) {
        print_xml_text(c->svg, label_of(&c->field->machines[side]).text);
        fputs(c->field->count == 1 ? ". " : side ? " hollow. " : " filled, ", c->svg);
    }
    fputs("Lines are the limits measured in this run; percentages are each workload's share of its own.</text>\n",
          c->svg);
}

static void draw(chart *c, double *scratch) {
    for (int side = 0; side < c->roof_count; side++) {
        c->roofs[side] = (roof){typical_rate(c, side, offsetof(measurement, bandwidth), scratch),
                                typical_rate(c, side, offsetof(measurement, peak), scratch),
                                typical_rate(c, side, offsetof(measurement, integer_peak), scratch)};
    }
    choose_ranges(c);
    const int height = KEY_TOP + (c->points + 1) / 2 * KEY_LINE + 4;
    fprintf(c->svg,
            "<?xml version='1.0' encoding='UTF-8'?>\n<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' "
            "viewBox='0 0 %d %d' font-family='sans-serif' font-size='12' fill='#222'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, height, WIDTH, height);
    draw_heading(c);
    draw_axes(c);
    for (const roof *r = c->roofs; r < c->roofs + c->roof_count; r++) {
        if (r->bandwidth > 0) draw_roof(c, r);
    }
    draw_jobs(c);
    fputs("</svg>\n", c->svg);
}

/* A regular file is written under another name and then renamed; anything else, such as a pipe, is written itself. */
static bool needs_draft(const char *path, char draft[PATH_MAX]) {
    struct stat status;
    snprintf(draft, PATH_MAX, "%s.%ld.partial", path, (long)getpid());
    return lstat(path, &status) != 0 || S_ISREG(status.st_mode);
}

static bool cannot_write(const char *path, problem *why) {
    return FAIL(why, "cannot write %s: %s", path, strerror(errno));
}

bool can_save_roofline(const char *path, problem *why) {
    char draft[PATH_MAX];
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) return FAIL(why, "%s is a folder, expected a file", path);
    if (!needs_draft(path, draft)) return access(path, W_OK) == 0 || cannot_write(path, why);
    FILE *file = fopen(draft, "w");
    if (!file) return cannot_write(path, why);
    fclose(file);
    remove(draft);
    return true;
}

bool save_roofline(const char *path, const lineup *field, const schedule *jobs, problem *why) {
    const bool apart = field->count > 1 && (field->machines[0].on_device || field->machines[1].on_device);
    chart c = {.field = field, .jobs = jobs, .roof_count = apart ? 2 : 1};
    for (const job *j = jobs->first; j; j = j->next)
        c.points += is_drawn(j);
    if (c.points == 0) return FAIL(why, "no roofline was drawn: none of the workloads has a matrix product");
    double *scratch = malloc((size_t)c.points * sizeof *scratch);
    if (!scratch) return FAIL(why, "out of memory");

    char draft[PATH_MAX];
    const bool drafted = needs_draft(path, draft);
    c.svg = fopen(drafted ? draft : path, "w");
    if (c.svg) draw(&c, scratch);
    bool written = c.svg && !ferror(c.svg);
    written = c.svg && fclose(c.svg) == 0 && written && (!drafted || rename(draft, path) == 0);
    if (!written) cannot_write(path, why);
    if (!written && drafted) remove(draft);
    free(scratch);
    return written;
}
