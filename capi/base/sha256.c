#include "sha256.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK = 64 };

/* The fractions of the cube roots of the first primes, and of their square roots. */
static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};
static const uint32_t first_state[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                        0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};

static uint32_t rotated(uint32_t x, int by) { return x >> by | x << (32 - by); }

static void add_block(uint32_t state[8], const unsigned char *block) {
  uint32_t w[64], v[8];
  memcpy(w, block, BLOCK);
  for (int t = 0; t < 16; t++) w[t] = __builtin_bswap32(w[t]);
  for (int t = 16; t < 64; t++) {
    uint32_t early = w[t - 15], late = w[t - 2];
    w[t] = w[t - 16] + w[t - 7] + (rotated(early, 7) ^ rotated(early, 18) ^ early >> 3) +
           (rotated(late, 17) ^ rotated(late, 19) ^ late >> 10);
  }
  memcpy(v, state, sizeof v);
#pragma GCC unroll 8
  for (int t = 0; t < 64; t++) {
#define WORD(place) v[(place - t) & 7] /* the eight words rotate, without being moved */
    uint32_t a = WORD(0), e = WORD(4);
    uint32_t sum = WORD(7) + (rotated(e, 6) ^ rotated(e, 11) ^ rotated(e, 25)) +
                   ((e & WORD(5)) ^ (~e & WORD(6))) + round_constants[t] + w[t];
    WORD(3) += sum;
    WORD(7) = sum + (rotated(a, 2) ^ rotated(a, 13) ^ rotated(a, 22)) +
              ((a & WORD(1)) ^ (a & WORD(2)) ^ (WORD(1) & WORD(2)));
#undef WORD
  }
  for (int i = 0; i < 8; i++) state[i] += v[i];
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

static int has_sha_instructions(void) {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_SHA;
}

/* Five times as fast. The instructions keep the words in the orders ABEF and CDGH. */
__attribute__((target("sha,ssse3"))) static void add_blocks_quickly(uint32_t s[8],
                                                                    const unsigned char *data,
                                                                    size_t count) {
  const __m128i big_endian = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
  __m128i abef = _mm_set_epi32(s[0], s[1], s[4], s[5]),
          cdgh = _mm_set_epi32(s[2], s[3], s[6], s[7]);
  for (; count > 0; count--, data += BLOCK) {
    const __m128i abef_before = abef, cdgh_before = cdgh;
    __m128i w[4];
#pragma GCC unroll 16
    for (int t = 0; t < 16; t++) {
      if (t < 4) {
        w[t] = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)data + t), big_endian);
      } else {
        __m128i early = _mm_sha256msg1_epu32(w[t % 4], w[(t + 1) % 4]);
        __m128i middle = _mm_alignr_epi8(w[(t + 3) % 4], w[(t + 2) % 4], 4);
        w[t % 4] = _mm_sha256msg2_epu32(_mm_add_epi32(early, middle), w[(t + 3) % 4]);
      }
      __m128i terms =
          _mm_add_epi32(w[t % 4], _mm_loadu_si128((const __m128i *)round_constants + t));
      cdgh = _mm_sha256rnds2_epu32(cdgh, abef, terms);
      abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_srli_si128(terms, 8));
    }
    abef = _mm_add_epi32(abef, abef_before);
    cdgh = _mm_add_epi32(cdgh, cdgh_before);
  }
  uint32_t words[8];
  memcpy(words, &abef, 16), memcpy(words + 4, &cdgh, 16);
  static const int places[8] = {5, 4, 1, 0, 7, 6, 3, 2};
  for (int i = 0; i < 8; i++) s[places[i]] = words[i];
}
#endif

sha256_text sha256_of(const unsigned char *data, size_t size) {
  uint32_t state[8];
  memcpy(state, first_state, sizeof state);
  size_t done = 0;
#if defined(__x86_64__)
  if (has_sha_instructions()) {
    add_blocks_quickly(state, data, size / BLOCK);
    done = size / BLOCK * BLOCK;
  }
#endif
  for (; size - done >= BLOCK; done += BLOCK) add_block(state, data + done);

  unsigned char tail[2 * BLOCK] = {0};
  const size_t rest = size - done, length = rest + 9 > BLOCK ? 2 * BLOCK : BLOCK;
  const uint64_t bit_count = __builtin_bswap64((uint64_t)size * 8);
  if (rest) memcpy(tail, data + done, rest);
  tail[rest] = 0x80;
  memcpy(tail + length - sizeof bit_count, &bit_count, sizeof bit_count);
  for (size_t at = 0; at < length; at += BLOCK) add_block(state, tail + at);

  sha256_text digest;
  for (int i = 0; i < 8; i++) snprintf(digest.text + 8 * i, 9, "%08x", state[i]);
  return digest;
}
