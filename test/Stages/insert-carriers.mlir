// RUN: tosa-rescale-opt --insert-carriers %s | FileCheck %s

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!t = tensor<4xf32>

// CHECK-LABEL: @one_scale(
// CHECK: scf.if {{.*}} -> (tensor<4xi8>)
// CHECK-NOT: tosa_rescale.carrier
func.func @one_scale(%p: i1, %q0: tensor<4x!a>, %q1: tensor<4x!a>) -> tensor<4xi1> {
  %r = scf.if %p -> !t {
    %x = quant.dcast %q0 : tensor<4x!a> to !t
    scf.yield %x : !t
  } else {
    %y = quant.dcast %q1 : tensor<4x!a> to !t
    scf.yield %y : !t
  }
  %z = quant.dcast %q1 : tensor<4x!a> to !t
  %c = tosa.greater %r, %z : (!t, !t) -> tensor<4xi1>
  return %c : tensor<4xi1>
}

// CHECK-LABEL: @two_scales(
// CHECK: scf.if {{.*}} -> (tensor<4xi32>)
// CHECK-COUNT-2: quant.qcast {{.*}}tosa_rescale.carrier = {{.*}}id = 1
// CHECK: quant.dcast {{.*}}tosa_rescale.carrier = {{.*}}id = 1
func.func @two_scales(%p: i1, %q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4xi1> {
  %r = scf.if %p -> !t {
    %x = quant.dcast %q0 : tensor<4x!a> to !t
    scf.yield %x : !t
  } else {
    %y = quant.dcast %q1 : tensor<4x!b> to !t
    scf.yield %y : !t
  }
  %z = quant.dcast %q1 : tensor<4x!b> to !t
  %c = tosa.greater %r, %z : (!t, !t) -> tensor<4xi1>
  return %c : tensor<4xi1>
}
