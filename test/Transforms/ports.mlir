// RUN: tosa-rescale-opt --lower-to-integer-tosa --mlir-print-debuginfo %s | FileCheck %s
// RUN: tosa-rescale-opt --lower-to-integer-tosa=io-layout=nhwc %s | FileCheck %s --check-prefix=NHWC

!a = !quant.uniform<i8:f32, 0.05:-3>
!w = !quant.uniform<i16:f32, 0.001>

// CHECK-LABEL: @floats(%arg0: tensor<1x2x4x4xi8> {{.*}}) -> tensor<1x2x4x4xi16>
// NHWC-LABEL: @floats(%arg0: tensor<1x4x4x2xi8>) -> tensor<1x4x4x2xi16>
// NHWC-NOT: tosa.transpose
// CHECK: tosa.rescale {{.*}} loc(#[[PLACE:loc[0-9]*]])
// CHECK: #[[PLACE]] = loc("model.py":7:0)
func.func @floats(%x: tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32> {
  %0 = quant.qcast %x : tensor<1x2x4x4xf32> to tensor<1x2x4x4x!a>
  %1 = quant.dcast %0 : tensor<1x2x4x4x!a> to tensor<1x2x4x4xf32>
  %2 = quant.qcast %1 : tensor<1x2x4x4xf32> to tensor<1x2x4x4x!w> loc("model.py":7:0)
  %3 = quant.dcast %2 : tensor<1x2x4x4x!w> to tensor<1x2x4x4xf32>
  return %3 : tensor<1x2x4x4xf32>
}
