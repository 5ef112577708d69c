// RUN: tosa-rescale-opt --separate-readers %s | FileCheck %s

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!w = !quant.uniform<i16:f32, 0.001>
!t = tensor<4xf32>

// Each quantize gets a table that rounds to its own scale.
// CHECK-LABEL: @a_function_with_two_quantizes(
// CHECK-COUNT-2: tosa.tanh
// CHECK-NOT: tosa.tanh
func.func @a_function_with_two_quantizes(%q: tensor<4x!w>) -> (tensor<4x!a>, tensor<4x!b>) {
  %x = quant.dcast %q : tensor<4x!w> to !t
  %f = tosa.tanh %x : (!t) -> !t
  %a = quant.qcast %f : !t to tensor<4x!a>
  %b = quant.qcast %f : !t to tensor<4x!b>
  return %a, %b : tensor<4x!a>, tensor<4x!b>
}
