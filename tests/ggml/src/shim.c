// What ggml's three scalar files need from the rest of ggml, and a flat interface to them.

#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "ggml-quants.h"
#include "ggml-threading.h"
#include "quants.h"

// The scalar dots convert their scales through these tables.
float ggml_table_f32_f16[1 << 16];
float ggml_table_f32_e8m0_half[1 << 8];
float ggml_table_f32_ue4m3[1 << 8];

void reference_fill_tables(void) {
    for (int bits = 0; bits < 1 << 16; bits++) {
        ggml_table_f32_f16[bits] = ggml_fp16_to_fp32(bits);
    }
    for (int bits = 0; bits < 1 << 8; bits++) {
        ggml_table_f32_e8m0_half[bits] = GGML_E8M0_TO_FP32_HALF(bits);
        ggml_table_f32_ue4m3[bits] = ggml_ue4m3_to_fp32(bits);
    }
}

// ggml writes these in C++. The Rust side holds a lock instead.
void ggml_critical_section_start(void) {}
void ggml_critical_section_end(void) {}

// Only graphs reach these, but the linker wants them.
void ggml_backend_tensor_set(struct ggml_tensor *t, const void *data, size_t at, size_t size) { abort(); }
void ggml_backend_tensor_memset(struct ggml_tensor *t, uint8_t value, size_t at, size_t size) { abort(); }
enum ggml_backend_buffer_usage ggml_backend_buffer_get_usage(ggml_backend_buffer_t buffer) { abort(); }

// GGML_CPU_GENERIC gives the `_generic` dots these plain names.
#define DOT(TYPE, type, partner) \
    [GGML_TYPE_##TYPE] = {ggml_vec_dot_##type##_q8_##partner, GGML_TYPE_Q8_##partner}

static const struct {
    ggml_vec_dot_t dot;
    enum ggml_type partner;
} dots[GGML_TYPE_COUNT] = {
    DOT(Q1_0, q1_0, 0),       DOT(Q2_0, q2_0, 0),     DOT(Q4_0, q4_0, 0),
    DOT(Q4_1, q4_1, 1),       DOT(Q5_0, q5_0, 0),     DOT(Q5_1, q5_1, 1),
    DOT(Q8_0, q8_0, 0),       DOT(Q2_K, q2_K, K),     DOT(Q3_K, q3_K, K),
    DOT(Q4_K, q4_K, K),       DOT(Q5_K, q5_K, K),     DOT(Q6_K, q6_K, K),
    DOT(IQ1_S, iq1_s, K),     DOT(IQ1_M, iq1_m, K),   DOT(IQ2_XXS, iq2_xxs, K),
    DOT(IQ2_XS, iq2_xs, K),   DOT(IQ2_S, iq2_s, K),   DOT(IQ3_XXS, iq3_xxs, K),
    DOT(IQ3_S, iq3_s, K),     DOT(IQ4_NL, iq4_nl, 0), DOT(IQ4_XS, iq4_xs, K),
    DOT(TQ1_0, tq1_0, K),     DOT(TQ2_0, tq2_0, K),   DOT(MXFP4, mxfp4, 0),
    DOT(NVFP4, nvfp4, 0),
};

bool reference_is_block_type(uint32_t type) {
    return type < GGML_TYPE_COUNT && ggml_is_quantized(type) && ggml_blck_size(type) > 0;
}

// The type that activations are quantised to, or -1 where there is no dot.
int32_t reference_partner(uint32_t type) {
    return type < GGML_TYPE_COUNT && dots[type].dot ? (int32_t)dots[type].partner : -1;
}

float reference_dot(uint32_t type, const void *weights, const void *activations, int32_t count) {
    float sum;
    dots[type].dot(count, &sum, 0, weights, 0, activations, 0, 1);
    return sum;
}

// ggml's table of types lists neither Q8_K's decoder nor its quantiser.
void reference_dequantise(uint32_t type, const void *blocks, float *values, int64_t count) {
    if (type == GGML_TYPE_Q8_K) {
        dequantize_row_q8_K(blocks, values, count);
    } else {
        ggml_get_type_traits(type)->to_float(blocks, values, count);
    }
}

void reference_quantise(uint32_t type, const float *values, void *blocks, int64_t count) {
    if (type == GGML_TYPE_Q8_K) {
        quantize_row_q8_K_ref(values, blocks, count);
    } else {
        GGML_ASSERT(ggml_get_type_traits(type)->from_float_ref);
        ggml_get_type_traits(type)->from_float_ref(values, blocks, count);
    }
}
