// Runs the quantised products and gathers of a ggml graph on quantloom's kernels.
#ifndef GGML_QUANTLOOM_H
#define GGML_QUANTLOOM_H

#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_cgraph;
struct ggml_backend_graph_optimize_params;

// For a back end, before a graph is allocated: makes neighbours of the nodes that one call can compute, and keeps
// that call's inputs from sharing memory with its output.
void ggml_quantloom_arrange(struct ggml_cgraph* graph, struct ggml_backend_graph_optimize_params* params);
// For a back end: computes node `first`, with any that can join it before `end`, and returns their number. 0 leaves the
// node to ggml. The stream's device has to be current.
int ggml_quantloom_compute(void* stream, const struct ggml_cgraph* graph, int first, int end);
// For a back end, before it destroys a stream: frees that stream's contexts and workspace.
void ggml_quantloom_release(void* stream);

typedef enum {
  GGML_QUANTLOOM_OFF,
  GGML_QUANTLOOM_SERIAL,  // On, but no kernel starts before the previous one has ended.
  GGML_QUANTLOOM_ON,
} ggml_quantloom_mode;

// Overrides the variable GGML_QUANTLOOM. Call it before making a back end, since a captured graph keeps its kernels.
void ggml_quantloom_set_mode(ggml_quantloom_mode mode);

// What has run since the last reset. The replays of a captured graph do not count.
typedef struct {
  uint64_t taken, left;  // Quantised products and gathers that ran on quantloom, and that were left to ggml.
  uint64_t calls;        // Calls of quantloom that they took.
  uint64_t captured;     // Those calls that were recorded in a graph.
} ggml_quantloom_counts;

ggml_quantloom_counts ggml_quantloom_count(void);
// Writes a line for each kind of call, and for each reason that left a node to ggml.
void ggml_quantloom_report(FILE* file);
void ggml_quantloom_reset_counts(void);

#ifdef __cplusplus
}
#endif

#endif
