// RUN: tosa-rescale-opt --insert-rescales %s | FileCheck %s
// RUN: tosa-rescale-opt --insert-rescales %s -o %t
// RUN: tosa-rescale-opt --insert-rescales %t | diff %t -

!a = !quant.uniform<i8:f32, 0.05:-3>
!c = !quant.uniform<i8:f32, 0.07:5>
!w = !quant.uniform<i16:f32, 0.001>
!n = !quant.uniform<i8<-8:7>:f32, 0.05:-3>
!u = !quant.uniform<u8:f32, 0.05:125>
!tiny = !quant.uniform<i16:f32, 1.0e-09>

// CHECK-LABEL: @one_rescale(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @one_rescale(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %q = quant.qcast %x : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @equal_quantizations(
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @equal_quantizations(%q0: tensor<4x!a>) -> tensor<4x!a> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %q = quant.qcast %x : tensor<4xf32> to tensor<4x!a>
  return %q : tensor<4x!a>
}

// CHECK-LABEL: @narrower_range_is_a_clamp(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.clamp {{.*}}max_val = 7 : i8, min_val = -8 : i8
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @narrower_range_is_a_clamp(%q0: tensor<4x!a>) -> tensor<4x!n> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %q = quant.qcast %x : tensor<4xf32> to tensor<4x!n>
  return %q : tensor<4x!n>
}

// CHECK-LABEL: @unsigned_result(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}output_unsigned = true
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @unsigned_result(%q0: tensor<4x!a>) -> tensor<4x!u> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %q = quant.qcast %x : tensor<4xf32> to tensor<4x!u>
  return %q : tensor<4x!u>
}

// CHECK-LABEL: @huge_gain_clamps_first(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.clamp
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @huge_gain_clamps_first(%q0: tensor<4x!w>) -> tensor<4x!tiny> {
  %x = quant.dcast %q0 : tensor<4x!w> to tensor<4xf32>
  %q = quant.qcast %x : tensor<4xf32> to tensor<4x!tiny>
  return %q : tensor<4x!tiny>
}
