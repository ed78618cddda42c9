/* iop-generate: a small engine on inferop's public API. This file is its command line. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "generate.h"
#include "options.h"

#define MAX_TOKENS (1 << 24)
#define EXPAND_FROM 150 /* new tokens, from which the expanded prefill is the faster at DeepSeek-V3's sizes */

static const char usage[] =
    "Usage: iop-generate MODEL_DIR --tokens 1,2,3 [OPTION...]\n"
    "Prints the greedy continuation by a Llama, Qwen, gpt-oss, Gemma 4 or DeepSeek checkpoint.\n"
    "\n"
    "  --tokens IDS         the prompt's token ids, separated by commas\n"
    "  --max-new N          how many tokens to add (default: 32)\n"
    "  --logits FILE        write raw f32 [tokens - 1 + N, vocabulary]\n"
    "  --dtype TYPE         of the activations and the cache: f32 (default), f16 or bf16\n"
    "  --quantize FORMAT    of the layers' float matrices: none (default), int8, fp8, int4 or mxfp4\n"
    "  --activations TYPE   of products with quantised matrices: float (default) or int8\n"
    "  --prefill PATH       of latent attention: auto (default), absorbed or expanded\n"
    "  --chunk N            the most prompt tokens in one step (default: 512)\n"
    "  --ranks N            processes; only 1 is implemented\n" COMMON_OPTIONS_HELP;

enum {
    OPTION_TOKENS = OPTION_OWN,
    OPTION_MAX_NEW,
    OPTION_LOGITS,
    OPTION_DTYPE,
    OPTION_QUANTIZE,
    OPTION_ACTIVATIONS,
    OPTION_PREFILL,
    OPTION_CHUNK,
    OPTION_RANKS
};

static const struct option long_options[] = {COMMON_OPTIONS,
                                             {"tokens", required_argument, NULL, OPTION_TOKENS},
                                             {"max-new", required_argument, NULL, OPTION_MAX_NEW},
                                             {"logits", required_argument, NULL, OPTION_LOGITS},
                                             {"dtype", required_argument, NULL, OPTION_DTYPE},
                                             {"quantize", required_argument, NULL, OPTION_QUANTIZE},
                                             {"activations", required_argument, NULL, OPTION_ACTIVATIONS},
                                             {"prefill", required_argument, NULL, OPTION_PREFILL},
                                             {"chunk", required_argument, NULL, OPTION_CHUNK},
                                             {"ranks", required_argument, NULL, OPTION_RANKS},
                                             {0}};

enum { PREFILL_AUTO, PREFILL_ABSORBED, PREFILL_EXPANDED };

/* An option whose value is a name. The names stand for consecutive numbers. */
typedef struct choice {
    const char *option, *listed;
    int32_t first;
    const char *names[6];
} choice;

static const choice dtypes = {"--dtype", "f32, f16 or bf16", IOP_F32, {"f32", "f16", "bf16"}};
static const choice formats = {
    "--quantize", "none, int8, fp8, int4 or mxfp4", IOP_FORMAT_DENSE, {"none", "int8", "fp8", "int4", "mxfp4"}};
static const choice inputs = {"--activations", "float or int8", IOP_ACTIVATIONS_FLOAT, {"float", "int8"}};
static const choice paths = {"--prefill", "auto, absorbed or expanded", PREFILL_AUTO, {"auto", "absorbed", "expanded"}};

typedef struct request {
    common_options common;
    const char *folder, *prompt, *logits_path;
    int32_t prefill;
    generation g;
} request;

static bool parse_choice(const choice *among, const char *name, int32_t *value, problem *why) {
    for (int32_t i = 0; among->names[i]; i++) {
        *value = among->first + i;
        if (strcmp(name, among->names[i]) == 0) return true;
    }
    return FAIL(why, "%s is \"%s\", expected %s", among->option, name, among->listed);
}

/* The two paths round differently, so bits that do not depend on the chunks need one path throughout. */
static bool choose_prefill(request *r, problem *why) {
    const bool invariant = r->common.context.batch_invariant;
    if (r->prefill == PREFILL_EXPANDED) {
        r->g.options.expand_from = 2;
        return !invariant || FAIL(why, "--prefill is expanded, but --batch-invariant needs the absorbed path");
    }
    r->g.options.expand_from = r->prefill == PREFILL_ABSORBED || invariant ? INT64_MAX : EXPAND_FROM;
    return true;
}

static bool take_option(int option, char **argv, request *r, problem *why) {
    load_options *load = &r->g.options.load;
    int64_t ranks = 0;
    switch (option) {
    case OPTION_TOKENS: r->prompt = optarg; return true;
    case OPTION_MAX_NEW: return parse_count("--max-new", optarg, 0, MAX_TOKENS, &r->g.new_tokens, why);
    case OPTION_LOGITS: r->logits_path = optarg; return *optarg || FAIL(why, "--logits is empty, expected a path");
    case OPTION_DTYPE: return parse_choice(&dtypes, optarg, &load->dtype, why);
    case OPTION_QUANTIZE: return parse_choice(&formats, optarg, &load->format, why);
    case OPTION_ACTIVATIONS: return parse_choice(&inputs, optarg, &load->activations, why);
    case OPTION_PREFILL: return parse_choice(&paths, optarg, &r->prefill, why);
    case OPTION_CHUNK: return parse_count("--chunk", optarg, 1, MAX_TOKENS, &r->g.chunk, why);
    case OPTION_RANKS:
        return parse_count("--ranks", optarg, 1, INT32_MAX, &ranks, why) &&
               (ranks == 1 || FAIL(why, "--ranks is %s, but only one rank is implemented", optarg));
    default: return take_common_option(option, argv, &r->common, why);
    }
}

static bool parse_options(int argc, char **argv, request *r, problem *why) {
    for (int option; (option = getopt_long(argc, argv, OPTION_LETTERS, long_options, NULL)) != -1;) {
        if (!take_option(option, argv, r, why)) return false;
    }
    if (r->common.help || r->common.version) return true;
    if (optind >= argc) return FAIL(why, "the model's folder is missing; see --help");
    if (optind + 1 < argc) return FAIL(why, "\"%s\" is one argument too many; see --help", argv[optind + 1]);
    r->folder = argv[optind];
    if (!r->prompt) return FAIL(why, "--tokens is missing; give the prompt's ids, as in --tokens 1,2,3");
    return choose_prefill(r, why);
}

static bool parse_prompt(const char *text, int64_t vocabulary, generation *g, arena *memory) {
    g->tokens = arena_host(memory, strlen(text) + (size_t)g->new_tokens, sizeof *g->tokens);
    if (!g->tokens) return false;
    for (const char *item = text;;) {
        char *end = NULL;
        const long long id = strtoll(item, &end, 10);
        const char *after = end + strspn(end, " \t\r\n");
        if (end == item || (*after && *after != ',') || id < 0 || id >= vocabulary) {
            return FAIL(memory->why, "token %" PRId64 " of --tokens is \"%.*s\", expected an id from 0 to %" PRId64,
                        g->prompt_length + 1, (int)strcspn(item, ","), item, vocabulary - 1);
        }
        g->tokens[g->prompt_length++] = (int32_t)id;
        if (!*after) return true;
        item = after + 1;
    }
}

static bool check_activations(load_options load, const model_config *config, problem *why) {
    return load.activations == IOP_ACTIVATIONS_FLOAT || load.format != IOP_FORMAT_DENSE ||
           config->stored_format != IOP_FORMAT_DENSE ||
           FAIL(why, "--activations is int8, but no matrix is quantised; add --quantize");
}

static void print_speed(const char *phase, int64_t tokens, double seconds) {
    if (tokens <= 0) return;
    fprintf(stderr, "%s: %" PRId64 " tokens in %.3g s, %.1f tokens/s\n", phase, tokens, seconds,
            (double)tokens / seconds);
}

static void print_results(const generation *g) {
    for (int64_t i = 0; i < g->new_tokens; i++)
        printf("%s%" PRId32, i ? "," : "", g->tokens[g->prompt_length + i]);
    putchar('\n');
    fflush(stdout);
    print_speed("prefill", g->prompt_length - (g->new_tokens == 0), g->prefill_seconds);
    print_speed("decode", g->new_tokens - 1, g->decode_seconds);
}

static void run(request *r, iop_context *ctx, problem *why) {
    arena memory = {.ctx = ctx, .why = why};
    checkpoint source;
    logits_file logits = {0};
    generation g = r->g;
    g.logits = r->logits_path ? &logits : NULL;
    if (checkpoint_open(&source, r->folder, why) && check_activations(g.options.load, &source.config, why) &&
        parse_prompt(r->prompt, source.config.vocabulary, &g, &memory) &&
        (!g.logits || logits_file_open(&logits, r->logits_path, why)) && generate(&g, &source, &memory) &&
        logits_file_close(&logits, why)) {
        print_results(&g);
    }
    logits_file_close(&logits, why);
    arena_release(&memory);
    checkpoint_close(&source);
}

int main(int argc, char **argv) {
    request r = {.common.context.struct_size = sizeof r.common.context,
                 .g = {.new_tokens = 32, .chunk = 512, .options.load.dtype = IOP_F32}};
    problem why = {0};
    iop_context *ctx = NULL;
    const bool understood = parse_options(argc, argv, &r, &why);
    if (understood && r.common.help) {
        fputs(usage, stdout);
    } else if (understood && r.common.version) {
        printf("iop-generate %s\n", iop_version());
    } else if (understood && succeeded(&why, iop_context_create(&r.common.context, &ctx))) {
        run(&r, ctx, &why);
    }
    iop_context_destroy(ctx);
    if (flush_output(&why) && !failed(&why)) return EXIT_SUCCESS;
    fprintf(stderr, "iop-generate: %s\n", why.text);
    return understood ? EXIT_FAILURE : EXIT_USAGE;
}
