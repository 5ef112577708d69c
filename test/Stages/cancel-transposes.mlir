// RUN: tosa-rescale-opt --cancel-transposes %s | FileCheck %s

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>

// CHECK-LABEL: @through_casts(
// CHECK-NOT: tosa.transpose
// CHECK: tosa.tanh {{.*}} -> tensor<2x3xf32>
// CHECK-NOT: tosa.transpose
// CHECK: return
func.func @through_casts(%q: tensor<2x3x!a>) -> tensor<2x3xf32> {
  %x = quant.dcast %q : tensor<2x3x!a> to tensor<2x3xf32>
  %t = tosa.transpose %x {perms = array<i32: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %f = tosa.tanh %t : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %c = quant.qcast %f : tensor<3x2xf32> to tensor<3x2x!b>
  %y = quant.dcast %c : tensor<3x2x!b> to tensor<3x2xf32>
  %r = tosa.transpose %y {perms = array<i32: 1, 0>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  return %r : tensor<2x3xf32>
}

// CHECK-LABEL: @through_a_concat(
// CHECK-NOT: tosa.transpose
// CHECK: tosa.concat {{.*}} {axis = 1 : i32}
// CHECK-NEXT: return
func.func @through_a_concat(%q: tensor<2x3x!a>) -> tensor<2x6xf32> {
  %x = quant.dcast %q : tensor<2x3x!a> to tensor<2x3xf32>
  %t = tosa.transpose %x {perms = array<i32: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %c = tosa.concat %t, %t {axis = 0 : i32} : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<6x2xf32>
  %r = tosa.transpose %c {perms = array<i32: 1, 0>} : (tensor<6x2xf32>) -> tensor<2x6xf32>
  return %r : tensor<2x6xf32>
}
