// RUN: tosa-rescale-opt --print-ranges-and-demands --verify-diagnostics %s

!a = !quant.uniform<i8:f32, 0.5>
!b = !quant.uniform<i8:f32, 0.25>
!t = tensor<4xf32>
func.func @main(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!b> {
  // expected-remark @below {{quant.dcast: range [-64, 63.5], window [-64, 64], tolerance 0.000817}}
  %x = quant.dcast %q0 : tensor<4x!a> to !t
  // expected-remark @below {{quant.dcast: range [-32, 31.75], window [-95.75, 96]}}
  %y = quant.dcast %q1 : tensor<4x!b> to !t
  // expected-remark @below {{tosa.tanh: range [-1, 1], not demanded}}
  %unused = tosa.tanh %x : (!t) -> !t
  // expected-remark @below {{tosa.add: range [-96, 95.25], window [-32.25, 32], tolerance 0.00245, quantized at once}}
  %s = tosa.add %x, %y : (!t, !t) -> !t
  %q = quant.qcast %s : !t to tensor<4x!b>
  return %q : tensor<4x!b>
}
