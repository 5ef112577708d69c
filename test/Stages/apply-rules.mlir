// The stages, run one by one, give what the whole job gives.

// RUN: tosa-rescale-opt --insert-rescales %S/../Rules/convolution.mlir -o %t
// RUN: tosa-rescale-opt --simplify-quantized --recognize-composites --split-joins \
// RUN:   --insert-carriers --simplify-quantized --cancel-transposes --simplify-quantized \
// RUN:   --recognize-composites --separate-readers --apply-rules %S/../Rules/convolution.mlir | diff %t -

// RUN: tosa-rescale-opt --insert-rescales %S/../Rules/reduction.mlir -o %t
// RUN: tosa-rescale-opt --simplify-quantized --recognize-composites --split-joins \
// RUN:   --insert-carriers --simplify-quantized --cancel-transposes --simplify-quantized \
// RUN:   --recognize-composites --separate-readers --apply-rules %S/../Rules/reduction.mlir | diff %t -

// RUN: tosa-rescale-opt --insert-rescales %S/../Transforms/control-flow.mlir -o %t
// RUN: tosa-rescale-opt --simplify-quantized --recognize-composites --split-joins \
// RUN:   --insert-carriers --simplify-quantized --cancel-transposes --simplify-quantized \
// RUN:   --recognize-composites --separate-readers --apply-rules %S/../Transforms/control-flow.mlir | diff %t -
