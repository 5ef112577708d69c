// RUN: tosa-rescale-opt --insert-rescales %s | FileCheck %s
// RUN: tosa-rescale-opt --insert-rescales %s -o %t
// RUN: tosa-rescale-opt --insert-rescales %t | diff %t -

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>
!w = !quant.uniform<i16:f32, 0.001>
!fine = !quant.uniform<i8:f32, 1.0e-09>

// CHECK-LABEL: @add(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.add
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @add(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.add %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @sub(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.sub
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @sub(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.sub %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @mul(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.mul
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @mul(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %r = tosa.mul %x, %y, %shift : (tensor<4xf32>, tensor<4xf32>, tensor<1xi8>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @maximum(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.maximum
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @maximum(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.maximum %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @minimum(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.minimum
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale {{.*}}tensor<4xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @minimum(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.minimum %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @abs(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.abs
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @abs(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %r = tosa.abs %x : (tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @one_value_used_twice(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @one_value_used_twice(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %r = tosa.add %x, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @constant_factor(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @constant_factor(%q0: tensor<4x!w>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!w> to tensor<4xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %k = "tosa.const"() <{values = dense<0.3> : tensor<4xf32>}> : () -> tensor<4xf32>
  %r = tosa.mul %x, %k, %shift : (tensor<4xf32>, tensor<4xf32>, tensor<1xi8>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @relu(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.clamp {{.*}}min_val = 5 : i8
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @relu(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %r = tosa.clamp %x {min_val = 0.0 : f32, max_val = 0x7F800000 : f32} : (tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @sum_by_digits(
// CHECK: tosa.add
// CHECK: tosa.maximum
// CHECK: tosa.minimum
// CHECK: tosa.add
// CHECK: tosa.rescale
// CHECK-NOT: f32>
// CHECK: return
func.func @sum_by_digits(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!fine> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.add %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!fine>
  return %q : tensor<4x!fine>
}

// CHECK-LABEL: @division(
// CHECK: tosa.clz
// CHECK: tosa.table
// CHECK: tosa.mul
// CHECK: tosa.arithmetic_right_shift
// CHECK: tosa.rescale
// CHECK-NOT: f32>
// CHECK: return
func.func @division(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %i = tosa.reciprocal %y : (tensor<4xf32>) -> tensor<4xf32>
  %r = tosa.mul %x, %i, %shift : (tensor<4xf32>, tensor<4xf32>, tensor<1xi8>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @no_quantized_operand(
// CHECK-NEXT: tosa.add %arg0, %arg0 : (tensor<4xf32>, tensor<4xf32>)
func.func @no_quantized_operand(%x: tensor<4xf32>) -> tensor<4xf32> {
  %r = tosa.add %x, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
