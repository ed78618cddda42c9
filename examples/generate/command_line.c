#include "command_line.h"

#include <stdlib.h>
#include <string.h>

#include "input/job.h"

#define EXPAND_FROM 150 /* new tokens, from which the expanded prefill is the faster at DeepSeek-V3's sizes */
#define MAX_BATCH 4096
#define MAX_BLOCK_SIZE 4096
#define MAX_GROUP_SIZE (1 << 20)

const char usage[] =
    "Usage: iop-generate MODEL_DIR --tokens 1,2,3 [OPTION...]\n"
    "       iop-generate MODEL_DIR --requests FILE [OPTION...]\n"
    "Prints greedy continuations by a Llama, Qwen, gpt-oss, Gemma 4 or DeepSeek checkpoint.\n"
    "\n"
    "  --tokens IDS         one prompt's token ids, separated by commas\n"
    "  --requests FILE      a prompt on each line, as IDS[; max-new=N][; media=FILE]; - is standard input\n"
    "  --media FILE         embeddings and positions for the prompt of --tokens\n"
    "  --max-new N          how many tokens to add (default: 32)\n"
    "  --logits FILE        write raw f32 [tokens - 1 + N, vocabulary], or N rows for each request\n"
    "  --hidden-states FILE write raw f32 [the same rows, layers, hidden]...\n"
    "  --hidden-layers IDS  ...of the inputs of these layers\n"
    "\n"
    "  --dtype TYPE         of the activations: f32 (default), f16 or bf16\n"
    "  --quantize FORMAT    of the layers' float matrices: none (default), int8, fp8, int4 or mxfp4\n"
    "  --quantize-head      and of the head, in the same format\n"
    "  --group-size N       values that share a scale (default: a row in int8, 32 in int4)\n"
    "  --activations TYPE   of products with quantised matrices: float (default) or int8\n"
    "  --prefill PATH       of latent attention: auto (default), absorbed or expanded\n"
    "  --plain-prefill      run all of every layer on every row, also where no logits are wanted\n"
    "\n"
    "  --batch N            the most requests under way (default: 16)\n"
    "  --chunk N            the most prompt tokens in one step (default: 512)\n"
    "  --cache-dtype TYPE   f32, f16, bf16, fp8 or int8 (default: that of --dtype)\n"
    "  --cache-blocks N     (default: what --tokens needs, or 16384 tokens' worth)\n"
    "  --block-size N       tokens in a block (default: 16; 128 on Ascend and Kunlun)\n"
    "  --max-length N       the most positions of a request (default: what the cache and the model allow)\n"
    "  --graphs             pad decode steps to a few sizes, and replay them\n"
    "  --draft SOURCE       verify guesses from: ngram, or the folder of a smaller checkpoint\n"
    "  --draft-depth N      guesses on one path (default: 4)\n"
    "  --draft-branches N   of the tree of guesses (default: 2; with --batch-invariant 1, a chain)\n"
    "\n"
    "  --ranks N            processes, which split the heads and experts (default: 1, or those of mpirun)\n"
    "  --context-parallel   the ranks split the cache by positions, not by heads\n"
    "  --pipeline           the ranks split the layers instead\n"
    "  --timeout SECONDS    the longest wait for another rank (default: 300)\n"
    "\n" COMMON_OPTIONS_HELP;

enum {
    OPTION_TOKENS = OPTION_OWN,
    OPTION_REQUESTS,
    OPTION_MEDIA,
    OPTION_MAX_NEW,
    OPTION_LOGITS,
    OPTION_HIDDEN_STATES,
    OPTION_HIDDEN_LAYERS,
    OPTION_DTYPE,
    OPTION_QUANTIZE,
    OPTION_QUANTIZE_HEAD,
    OPTION_GROUP_SIZE,
    OPTION_ACTIVATIONS,
    OPTION_PREFILL,
    OPTION_PLAIN_PREFILL,
    OPTION_CHUNK,
    OPTION_BATCH,
    OPTION_CACHE_BLOCKS,
    OPTION_BLOCK_SIZE,
    OPTION_MAX_LENGTH,
    OPTION_CACHE_DTYPE,
    OPTION_GRAPHS,
    OPTION_DRAFT,
    OPTION_DRAFT_DEPTH,
    OPTION_DRAFT_BRANCHES,
    OPTION_RANKS,
    OPTION_CONTEXT_PARALLEL,
    OPTION_PIPELINE,
    OPTION_TIMEOUT
};

static const struct option long_options[] = {COMMON_OPTIONS,
                                             {"tokens", required_argument, NULL, OPTION_TOKENS},
                                             {"requests", required_argument, NULL, OPTION_REQUESTS},
                                             {"media", required_argument, NULL, OPTION_MEDIA},
                                             {"max-new", required_argument, NULL, OPTION_MAX_NEW},
                                             {"logits", required_argument, NULL, OPTION_LOGITS},
                                             {"hidden-states", required_argument, NULL, OPTION_HIDDEN_STATES},
                                             {"hidden-layers", required_argument, NULL, OPTION_HIDDEN_LAYERS},
                                             {"dtype", required_argument, NULL, OPTION_DTYPE},
                                             {"quantize", required_argument, NULL, OPTION_QUANTIZE},
                                             {"quantize-head", no_argument, NULL, OPTION_QUANTIZE_HEAD},
                                             {"group-size", required_argument, NULL, OPTION_GROUP_SIZE},
                                             {"activations", required_argument, NULL, OPTION_ACTIVATIONS},
                                             {"prefill", required_argument, NULL, OPTION_PREFILL},
                                             {"plain-prefill", no_argument, NULL, OPTION_PLAIN_PREFILL},
                                             {"chunk", required_argument, NULL, OPTION_CHUNK},
                                             {"batch", required_argument, NULL, OPTION_BATCH},
                                             {"cache-blocks", required_argument, NULL, OPTION_CACHE_BLOCKS},
                                             {"block-size", required_argument, NULL, OPTION_BLOCK_SIZE},
                                             {"max-length", required_argument, NULL, OPTION_MAX_LENGTH},
                                             {"cache-dtype", required_argument, NULL, OPTION_CACHE_DTYPE},
                                             {"graphs", no_argument, NULL, OPTION_GRAPHS},
                                             {"draft", required_argument, NULL, OPTION_DRAFT},
                                             {"draft-depth", required_argument, NULL, OPTION_DRAFT_DEPTH},
                                             {"draft-branches", required_argument, NULL, OPTION_DRAFT_BRANCHES},
                                             {"ranks", required_argument, NULL, OPTION_RANKS},
                                             {"context-parallel", no_argument, NULL, OPTION_CONTEXT_PARALLEL},
                                             {"pipeline", no_argument, NULL, OPTION_PIPELINE},
                                             {"timeout", required_argument, NULL, OPTION_TIMEOUT},
                                             {0}};

enum { PREFILL_AUTO, PREFILL_ABSORBED, PREFILL_EXPANDED };

/* An option whose value is a name. The names stand for consecutive numbers. */
typedef struct choice {
    const char *option, *listed;
    int32_t first;
    const char *names[6];
} choice;

static const choice dtypes = {"--dtype", "f32, f16 or bf16", IOP_F32, {"f32", "f16", "bf16"}};
static const choice cache_dtypes = {
    "--cache-dtype", "f32, f16, bf16, fp8 or int8", IOP_F32, {"f32", "f16", "bf16", "fp8", "int8"}};
static const choice formats = {
    "--quantize", "none, int8, fp8, int4 or mxfp4", IOP_FORMAT_DENSE, {"none", "int8", "fp8", "int4", "mxfp4"}};
static const choice inputs = {"--activations", "float or int8", IOP_ACTIVATIONS_FLOAT, {"float", "int8"}};
static const choice paths = {"--prefill", "auto, absorbed or expanded", PREFILL_AUTO, {"auto", "absorbed", "expanded"}};

static bool parse_choice(const choice *among, const char *name, int32_t *value, problem *why) {
    for (int32_t i = 0; among->names[i]; i++) {
        *value = among->first + i;
        if (strcmp(name, among->names[i]) == 0) return true;
    }
    return FAIL(why, "%s is \"%s\", expected %s", among->option, name, among->listed);
}

static bool shards_cache(const command *c) {
    return c->launch.mode == SPLIT_CONTEXT && c->launch.ranks > 1;
}

/* The two paths round differently, so bits that do not depend on the chunks need one path throughout. */
static bool choose_prefill(command *c, problem *why) {
    const bool invariant = c->common.context.batch_invariant;
    if (c->prefill == PREFILL_EXPANDED) {
        c->engine.model.expand_from = 2;
        if (shards_cache(c)) return FAIL(why, "--prefill is expanded, but --context-parallel needs the absorbed path");
        return !invariant || FAIL(why, "--prefill is expanded, but --batch-invariant needs the absorbed path");
    }
    c->engine.model.expand_from =
        c->prefill == PREFILL_ABSORBED || invariant || shards_cache(c) ? INT64_MAX : EXPAND_FROM;
    return true;
}

static bool take_path(const char *name, const char **path, problem *why) {
    *path = optarg;
    return *optarg || FAIL(why, "%s is empty, expected a path", name);
}

static bool parse_layers(const char *text, model_options *to, problem *why) {
    to->tap_count = 0;
    for (const char *item = text;;) {
        char *end = NULL;
        const long long layer = strtoll(item, &end, 10);
        if (end == item || (*end && *end != ',') || layer < 0 || to->tap_count == MAX_TAPS) {
            return FAIL(why, "--hidden-layers is \"%s\", expected up to %d layers' numbers, separated by commas", text,
                        MAX_TAPS);
        }
        to->taps[to->tap_count++] = layer;
        if (!*end) return true;
        item = end + 1;
    }
}

static bool take_mode(split_mode mode, launch_options *to, problem *why) {
    if (to->mode != SPLIT_TENSORS && to->mode != mode)
        return FAIL(why, "--context-parallel and --pipeline exclude each other");
    to->mode = mode;
    return true;
}

static bool parse_timeout(const char *text, double *seconds, problem *why) {
    char *end = NULL;
    *seconds = strtod(text, &end);
    return (!*end && *seconds > 0) || FAIL(why, "--timeout is \"%s\", expected a positive number of seconds", text);
}

static bool take_option(int option, char **argv, command *c, problem *why) {
    engine_options *e = &c->engine;
    load_options *load = &e->model.load;
    switch (option) {
    case OPTION_TOKENS: c->prompt = optarg; return true;
    case OPTION_REQUESTS: return take_path("--requests", &c->requests_path, why);
    case OPTION_MEDIA: return take_path("--media", &c->media_path, why);
    case OPTION_MAX_NEW: return parse_count("--max-new", optarg, 0, MAX_TOKENS, &c->new_tokens, why);
    case OPTION_LOGITS: return take_path("--logits", &c->logits_path, why);
    case OPTION_HIDDEN_STATES: return take_path("--hidden-states", &c->hidden_states_path, why);
    case OPTION_HIDDEN_LAYERS: return parse_layers(optarg, &e->model, why);
    case OPTION_DTYPE: return parse_choice(&dtypes, optarg, &load->dtype, why);
    case OPTION_QUANTIZE: return parse_choice(&formats, optarg, &load->format, why);
    case OPTION_QUANTIZE_HEAD: load->quantizes_head = true; return true;
    case OPTION_GROUP_SIZE: return parse_count("--group-size", optarg, 1, MAX_GROUP_SIZE, &load->group_size, why);
    case OPTION_ACTIVATIONS: return parse_choice(&inputs, optarg, &load->activations, why);
    case OPTION_PREFILL: return parse_choice(&paths, optarg, &c->prefill, why);
    case OPTION_PLAIN_PREFILL: e->model.plain_prefill = true; return true;
    case OPTION_CHUNK: return parse_count("--chunk", optarg, 1, MAX_TOKENS, &e->chunk, why);
    case OPTION_BATCH: return parse_count("--batch", optarg, 1, MAX_BATCH, &e->batch, why);
    case OPTION_CACHE_BLOCKS: return parse_count("--cache-blocks", optarg, 1, MAX_TOKENS, &e->cache_blocks, why);
    case OPTION_BLOCK_SIZE: return parse_count("--block-size", optarg, 1, MAX_BLOCK_SIZE, &e->block_size, why);
    case OPTION_MAX_LENGTH: return parse_count("--max-length", optarg, 1, MAX_TOKENS, &e->max_length, why);
    case OPTION_CACHE_DTYPE: return parse_choice(&cache_dtypes, optarg, &e->model.cache_dtype, why);
    case OPTION_GRAPHS: e->graphs = true; return true;
    case OPTION_DRAFT: return take_path("--draft", &c->draft, why);
    case OPTION_DRAFT_DEPTH: return parse_count("--draft-depth", optarg, 1, MAX_DRAFT_DEPTH, &e->draft.depth, why);
    case OPTION_DRAFT_BRANCHES:
        return parse_count("--draft-branches", optarg, 1, MAX_DRAFT_BRANCHES, &e->draft.branches, why);
    case OPTION_RANKS: return parse_count("--ranks", optarg, 1, IOP_COMM_MAX_RANKS, &c->launch.ranks, why);
    case OPTION_CONTEXT_PARALLEL: return take_mode(SPLIT_CONTEXT, &c->launch, why);
    case OPTION_PIPELINE: return take_mode(SPLIT_PIPELINE, &c->launch, why);
    case OPTION_TIMEOUT: return parse_timeout(optarg, &c->launch.timeout, why);
    default: return take_common_option(option, argv, &c->common, why);
    }
}

/* A tree's keys do not lie where plain decoding puts them, so their sums round differently. A chain's do. */
static bool choose_drafts(command *c, problem *why) {
    draft_options *draft = &c->engine.draft;
    if (!c->draft)
        return (!draft->depth && !draft->branches) || FAIL(why, "--draft-depth and --draft-branches need --draft");
    if (!draft->depth) draft->depth = 4;
    if (!draft->branches) draft->branches = c->common.context.batch_invariant || shards_cache(c) ? 1 : 2;
    return draft->branches == 1 || !shards_cache(c) ||
           FAIL(why, "--context-parallel needs --draft-branches 1: a tree's accepted keys would have to change ranks");
}

static bool check_files(const command *c, problem *why) {
    if (!c->prompt && !c->requests_path)
        return FAIL(why, "--tokens is missing; give the prompt's ids, as in --tokens 1,2,3, or --requests FILE");
    if (c->prompt && c->requests_path) return FAIL(why, "--tokens and --requests exclude each other");
    if (c->media_path && !c->prompt)
        return FAIL(why, "--media goes with --tokens; end a line of --requests with \"; media=FILE\"");
    if (!c->hidden_states_path != !c->engine.model.tap_count)
        return FAIL(why, "--hidden-states and --hidden-layers need each other");
    return !c->logits_path || !c->hidden_states_path || strcmp(c->logits_path, c->hidden_states_path) != 0 ||
           FAIL(why, "--logits and --hidden-states name the same file");
}

static bool check_quantisation(const load_options *load, problem *why) {
    if (load->quantizes_head && load->format == IOP_FORMAT_DENSE)
        return FAIL(why, "--quantize-head needs --quantize, which names the format");
    return !load->group_size || load->format == IOP_FORMAT_INT8 || load->format == IOP_FORMAT_INT4 ||
           FAIL(why, "--group-size needs --quantize int8 or int4");
}

bool parse_command(int argc, char **argv, command *c, problem *why) {
    *c = (command){.common.context.struct_size = sizeof c->common.context,
                   .new_tokens = 32,
                   .engine = {.model.load.dtype = IOP_F32, .batch = 16, .chunk = 512}};
    for (int option; (option = getopt_long(argc, argv, OPTION_LETTERS, long_options, NULL)) != -1;) {
        if (!take_option(option, argv, c, why)) return false;
    }
    if (c->common.help || c->common.version) return true;
    if (optind >= argc) return FAIL(why, "the model's folder is missing; see --help");
    if (optind + 1 < argc) return FAIL(why, "\"%s\" is one argument too many; see --help", argv[optind + 1]);
    c->folder = argv[optind];
    if (!check_quantisation(&c->engine.model.load, why)) return false;
    if (!find_ranks(&c->launch, why)) return false;
    if (c->engine.graphs && c->launch.ranks > 1)
        return FAIL(why, "--graphs needs one rank, since a graph cannot capture what the ranks exchange");
    return check_files(c, why) && choose_drafts(c, why) && choose_prefill(c, why);
}
