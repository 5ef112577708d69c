// RUN: tosa-rescale-opt --insert-rescales %s | FileCheck %s
// RUN: tosa-rescale-opt --insert-rescales %s -o %t
// RUN: tosa-rescale-opt --insert-rescales %t | diff %t -

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>

// CHECK-LABEL: @sum_over_two_axes(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.reduce_sum
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @sum_over_two_axes(%q0: tensor<2x8x!a>) -> tensor<1x1x!c> {
  %x = quant.dcast %q0 : tensor<2x8x!a> to tensor<2x8xf32>
  %s = tosa.reduce_sum %x {axis = 1 : i32} : (tensor<2x8xf32>) -> tensor<2x1xf32>
  %r = tosa.reduce_sum %s {axis = 0 : i32} : (tensor<2x1xf32>) -> tensor<1x1xf32>
  %q = quant.qcast %r : tensor<1x1xf32> to tensor<1x1x!c>
  return %q : tensor<1x1x!c>
}

// CHECK-LABEL: @reduce_max(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.reduce_max {{.*}}tensor<2x1xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @reduce_max(%q0: tensor<2x8x!a>) -> tensor<2x1x!a> {
  %x = quant.dcast %q0 : tensor<2x8x!a> to tensor<2x8xf32>
  %r = tosa.reduce_max %x {axis = 1 : i32} : (tensor<2x8xf32>) -> tensor<2x1xf32>
  %q = quant.qcast %r : tensor<2x1xf32> to tensor<2x1x!a>
  return %q : tensor<2x1x!a>
}

// CHECK-LABEL: @reduce_min(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.reduce_min {{.*}}tensor<2x1xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @reduce_min(%q0: tensor<2x8x!a>) -> tensor<2x1x!a> {
  %x = quant.dcast %q0 : tensor<2x8x!a> to tensor<2x8xf32>
  %r = tosa.reduce_min %x {axis = 1 : i32} : (tensor<2x8xf32>) -> tensor<2x1xf32>
  %q = quant.qcast %r : tensor<2x1xf32> to tensor<2x1x!a>
  return %q : tensor<2x1x!a>
}

// CHECK-LABEL: @argmax(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.argmax {{.*}}(tensor<2x8xi8>)
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @argmax(%q0: tensor<2x8x!a>) -> tensor<2xi32> {
  %x = quant.dcast %q0 : tensor<2x8x!a> to tensor<2x8xf32>
  %r = tosa.argmax %x {axis = 1 : i32} : (tensor<2x8xf32>) -> tensor<2xi32>
  return %r : tensor<2xi32>
}

// CHECK-LABEL: @max_pool(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.max_pool2d
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @max_pool(%q0: tensor<1x4x4x2x!a>) -> tensor<1x2x2x2x!c> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!a> to tensor<1x4x4x2xf32>
  %r = tosa.max_pool2d %x {kernel = array<i64: 2, 2>, stride = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>} : (tensor<1x4x4x2xf32>) -> tensor<1x2x2x2xf32>
  %q = quant.qcast %r : tensor<1x2x2x2xf32> to tensor<1x2x2x2x!c>
  return %q : tensor<1x2x2x2x!c>
}

// CHECK-LABEL: @average_pool(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.avg_pool2d
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @average_pool(%q0: tensor<1x4x4x2x!a>) -> tensor<1x2x2x2x!a> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!a> to tensor<1x4x4x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %r = tosa.avg_pool2d %x, %zero, %zero {acc_type = f32, kernel = array<i64: 2, 2>, stride = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>} : (tensor<1x4x4x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2x2xf32>
  %q = quant.qcast %r : tensor<1x2x2x2xf32> to tensor<1x2x2x2x!a>
  return %q : tensor<1x2x2x2x!a>
}

// CHECK-LABEL: @average_pool_to_another_scale(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.depthwise_conv2d
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @average_pool_to_another_scale(%q0: tensor<1x4x4x2x!a>) -> tensor<1x2x2x2x!c> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!a> to tensor<1x4x4x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %r = tosa.avg_pool2d %x, %zero, %zero {acc_type = f32, kernel = array<i64: 2, 2>, stride = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>} : (tensor<1x4x4x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2x2xf32>
  %q = quant.qcast %r : tensor<1x2x2x2xf32> to tensor<1x2x2x2x!c>
  return %q : tensor<1x2x2x2x!c>
}

// CHECK-LABEL: @softmax(
// CHECK: tosa.reduce_max
// CHECK: tosa.table
// CHECK: tosa.reduce_sum
// CHECK: tosa.clz
// CHECK: tosa.mul
// CHECK: tosa.rescale
// CHECK-NOT: f32>
// CHECK: return
func.func @softmax(%q0: tensor<2x8x!a>) -> tensor<2x8x!b> {
  %x = quant.dcast %q0 : tensor<2x8x!a> to tensor<2x8xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %e = tosa.exp %x : (tensor<2x8xf32>) -> tensor<2x8xf32>
  %s = tosa.reduce_sum %e {axis = 1 : i32} : (tensor<2x8xf32>) -> tensor<2x1xf32>
  %i = tosa.reciprocal %s : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %r = tosa.mul %e, %i, %shift : (tensor<2x8xf32>, tensor<2x1xf32>, tensor<1xi8>) -> tensor<2x8xf32>
  %q = quant.qcast %r : tensor<2x8xf32> to tensor<2x8x!b>
  return %q : tensor<2x8x!b>
}

// CHECK-LABEL: @rms_norm(
// CHECK: tosa.mul
// CHECK: tosa.reduce_sum
// CHECK: tosa.clz
// CHECK: tosa.table
// CHECK: tosa.mul
// CHECK: tosa.rescale
// CHECK-NOT: f32>
// CHECK: return
func.func @rms_norm(%q0: tensor<2x8x!a>) -> tensor<2x8x!b> {
  %x = quant.dcast %q0 : tensor<2x8x!a> to tensor<2x8xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %p = tosa.mul %x, %x, %shift : (tensor<2x8xf32>, tensor<2x8xf32>, tensor<1xi8>) -> tensor<2x8xf32>
  %s = tosa.reduce_sum %p {axis = 1 : i32} : (tensor<2x8xf32>) -> tensor<2x1xf32>
  %i = tosa.rsqrt %s : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %r = tosa.mul %x, %i, %shift : (tensor<2x8xf32>, tensor<2x1xf32>, tensor<1xi8>) -> tensor<2x8xf32>
  %q = quant.qcast %r : tensor<2x8xf32> to tensor<2x8x!b>
  return %q : tensor<2x8x!b>
}

// CHECK-LABEL: @reduce_product(
// CHECK-COUNT-2: tosa.mul
// CHECK-NOT: {{tosa.mul|f32>}}
// CHECK: return
func.func @reduce_product(%q0: tensor<2x3x!b>) -> tensor<2x1x!c> {
  %x = quant.dcast %q0 : tensor<2x3x!b> to tensor<2x3xf32>
  %r = tosa.reduce_product %x {axis = 1 : i32} : (tensor<2x3xf32>) -> tensor<2x1xf32>
  %q = quant.qcast %r : tensor<2x1xf32> to tensor<2x1x!c>
  return %q : tensor<2x1x!c>
}
