// Inputs and results of reductions, for up to four ranks. Every partial result fits its type, so
// they are the same bits in any order and at any precision.
#include "machine.h"

typedef __int128 number;

// In the order of ncclDataType_t. Digits are the bits of an integer's magnitude or a float's significand.
static const struct type {
  const char *name;
  int size, digits;
  enum { UNSIGNED, SIGNED, FLOATING } class;
} types[] = {
    {"int8", 1, 7, SIGNED},       {"uint8", 1, 8, UNSIGNED},    {"int32", 4, 31, SIGNED},
    {"uint32", 4, 32, UNSIGNED},  {"int64", 8, 63, SIGNED},     {"uint64", 8, 64, UNSIGNED},
    {"float16", 2, 11, FLOATING}, {"float32", 4, 24, FLOATING}, {"float64", 8, 53, FLOATING},
    {"bfloat16", 2, 8, FLOATING}, {"e4m3", 1, 4, FLOATING},     {"e5m2", 1, 3, FLOATING},
};

enum { TYPES = sizeof types / sizeof *types };

// The first five are those of ncclRedOp_t. The next two are premultiplied sums.
enum op { SUM, PROD, MAX, MIN, AVG, HOST_SCALAR, DEVICE_SCALAR, OPS, COPY = OPS };
static const char *const op_names[] = {"sum", "prod", "max", "min", "avg", "host-scalar", "device-scalar", "copy"};

struct data {
  const struct type *type;
  enum op op;
  int ranks, seed;
};

// Returns the bits of n / divisor, which the type must hold exactly.
static uint64_t encode(const struct type *type, number n, int divisor) {
  if (type->class != FLOATING || n == 0) return n / divisor;
  union { double value; uint64_t bits; } wide = {(double)n / divisor};
  int width = 8 * type->size, bias = (1 << (width - type->digits - 1)) - 1;
  uint64_t exponent = (wide.bits >> 52 & 0x7ff) - 1023 + bias, fraction = wide.bits << 12 >> (65 - type->digits);
  return (uint64_t)(n < 0) << (width - 1) | exponent << (type->digits - 1) | fraction;
}

static uint64_t noise(const struct data *d, int rank, size_t i) {
  uint64_t x = (uint64_t)d->seed << 32 | i << 2 | rank;
  for (int round = 0; round < 3; round++) x = (x ^ x >> 29) * 0x9e3779b97f4a7c15 + 1;
  return x ^ x >> 32;
}

// A rank's scalar is its weight over this, so that those of floats are not whole.
static int scalar_divisor(const struct type *type) { return type->class == FLOATING ? 4 : 1; }

// Rank 0's is positive, so no sum is a negative zero.
static int weight(const struct type *type, int rank) {
  return type->class == UNSIGNED ? (int[]){2, 3, 1, 4}[rank] : (int[]){2, -1, 1, -2}[rank];
}

static uint64_t scalar_bits(const struct type *type, int rank) { return encode(type, weight(type, rank), scalar_divisor(type)); }

// Inputs are as large as they can be, so that a sum at too low a precision is wrong.
static number input(const struct data *d, int rank, size_t i) {
  int floating = d->type->class == FLOATING, weights = 0;
  number least = 0, most = ((number)1 << d->type->digits) - !floating;
  if (d->op == SUM || d->op == AVG) most /= d->ranks;
  if (d->op == PROD) {  // the ranks take turns at a large factor, which the others at most double
    least = 1;
    most = (int)(i % d->ranks) != rank ? 2 : floating ? most : most >> (d->ranks - 1);
  }
  if (d->op == HOST_SCALAR || d->op == DEVICE_SCALAR) {
    for (int r = 0; r < d->ranks; r++) weights += abs(weight(d->type, r));
    most /= weights;
  }
  number n = least + noise(d, rank, 2 * i) % (most - least + 1);
  if (d->op == AVG && !floating) n -= n % d->ranks;  // NCCL does not say how it rounds
  return d->type->class != UNSIGNED && noise(d, rank, 2 * i + 1) % 2 ? -n : n;
}

// Copies get any bits, NaNs among them.
static uint64_t input_bits(const struct data *d, int rank, size_t i) {
  return d->op == COPY ? noise(d, rank, i) : encode(d->type, input(d, rank, i), 1);
}

static uint64_t result_bits(const struct data *d, size_t i) {
  int weighted = d->op == HOST_SCALAR || d->op == DEVICE_SCALAR;
  number all = 0;
  for (int r = 0; r < d->ranks; r++) {
    number n = input(d, r, i) * (weighted ? weight(d->type, r) : 1);
    if (r == 0 || (d->op == MAX && n > all) || (d->op == MIN && n < all)) all = n;
    else if (d->op == PROD) all *= n;
    else if (d->op != MAX && d->op != MIN) all += n;
  }
  return encode(d->type, all, weighted ? scalar_divisor(d->type) : d->op == AVG ? d->ranks : 1);
}

enum { REDUCED = -1, PERIOD = 1021 };  // the data repeat, which makes megabytes cheap; a prime matches no stride

// Writes count elements, from the first, of a rank's input or of the REDUCED result.
static void generate(char *to, const struct data *d, int rank, size_t first, size_t count) {
  size_t size = d->type->size, done = 0;
  for (; done < count && done < PERIOD; done++) {
    size_t i = (first + done) % PERIOD;
    uint64_t bits = rank == REDUCED ? result_bits(d, i) : input_bits(d, rank, i);
    memcpy(to + done * size, &bits, size);
  }
  for (; done < count; done *= 2) memcpy(to + done * size, to, (count - done < done ? count - done : done) * size);
}
