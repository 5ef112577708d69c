// RUN: tosa-rescale-opt --split-joins %s | FileCheck %s

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!huge = !quant.uniform<i8:f32, 1.0e6>
!t = tensor<4xf32>

// CHECK-LABEL: @far_apart(
// CHECK: %[[R:.*]]:2 = scf.if
// CHECK: scf.yield %{{.*}}, %{{.*}} :
// CHECK: tosa.add %[[R]]#0, %[[R]]#1
func.func @far_apart(%p: i1, %q0: tensor<4x!a>, %q1: tensor<4x!huge>) -> tensor<4xi1> {
  %r = scf.if %p -> !t {
    %x = quant.dcast %q0 : tensor<4x!a> to !t
    scf.yield %x : !t
  } else {
    %y = quant.dcast %q1 : tensor<4x!huge> to !t
    scf.yield %y : !t
  }
  %z = quant.dcast %q1 : tensor<4x!huge> to !t
  %c = tosa.greater %r, %z : (!t, !t) -> tensor<4xi1>
  return %c : tensor<4xi1>
}

// CHECK-LABEL: @one_scale(
// CHECK-NOT: tosa.add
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
