// RUN: tosa-rescale-opt --insert-rescales %s | FileCheck %s
// RUN: tosa-rescale-opt --insert-rescales %s -o %t
// RUN: tosa-rescale-opt --insert-rescales %t | diff %t -

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>

// CHECK-LABEL: @equal(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.equal {{.*}}(tensor<4xi32>, tensor<4xi32>)
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @equal(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4xi1> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.equal %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return %r : tensor<4xi1>
}

// CHECK-LABEL: @greater(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.greater {{.*}}(tensor<4xi32>, tensor<4xi32>)
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @greater(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4xi1> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.greater %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return %r : tensor<4xi1>
}

// CHECK-LABEL: @greater_equal(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.greater_equal {{.*}}(tensor<4xi32>, tensor<4xi32>)
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @greater_equal(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4xi1> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.greater_equal %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return %r : tensor<4xi1>
}

// CHECK-LABEL: @with_a_constant(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.greater
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @with_a_constant(%q0: tensor<4x!a>) -> tensor<4xi1> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %k = "tosa.const"() <{values = dense<0.33> : tensor<4xf32>}> : () -> tensor<4xf32>
  %r = tosa.greater %x, %k : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return %r : tensor<4xi1>
}

// CHECK-LABEL: @select(
// CHECK: tosa.greater
// CHECK: tosa.select {{.*}} -> tensor<4xi8>
// CHECK-NOT: f32>
// CHECK: return
func.func @select(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %m = tosa.greater %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  %r = tosa.select %m, %x, %y : (tensor<4xi1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}
