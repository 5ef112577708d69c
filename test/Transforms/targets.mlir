// RUN: tosa-rescale-opt --lower-to-integer-tosa=target=ethos-u55 %s | FileCheck %s --check-prefixes=CHECK,U55
// RUN: tosa-rescale-opt --lower-to-integer-tosa=target=ethos-u85 %s | FileCheck %s --check-prefixes=CHECK,U85

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>

// CHECK-LABEL: @lone_table(
// U55: tosa.maximum
// U55: tosa.table
// U85: tosa.maximum
// U85: tosa.table
func.func @lone_table(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %r = tosa.tanh %x : (tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @maximum(
// U55: tosa.rescale {{.*}} -> tensor<4xi8>
// U55: tosa.maximum
// U85-NOT: tosa.rescale {{.*}} -> tensor<4xi8>
// U85: tosa.maximum
func.func @maximum(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.maximum %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @row_maximum(
// U55: tosa.transpose
// U55: tosa.max_pool2d
// U85: tosa.transpose
// U85: tosa.max_pool2d
func.func @row_maximum(%q0: tensor<1x8x8x16x!a>) -> tensor<1x8x8x1x!a> {
  %x = quant.dcast %q0 : tensor<1x8x8x16x!a> to tensor<1x8x8x16xf32>
  %r = tosa.reduce_max %x {axis = 3 : i32} : (tensor<1x8x8x16xf32>) -> tensor<1x8x8x1xf32>
  %q = quant.qcast %r : tensor<1x8x8x1xf32> to tensor<1x8x8x1x!a>
  return %q : tensor<1x8x8x1x!a>
}

// CHECK-LABEL: @spatial_sum(
// U55: tosa.depthwise_conv2d
// U55: tosa.depthwise_conv2d
// U85: tosa.depthwise_conv2d
// U85: tosa.depthwise_conv2d
func.func @spatial_sum(%q0: tensor<1x8x8x16x!a>) -> tensor<1x1x1x16x!c> {
  %x = quant.dcast %q0 : tensor<1x8x8x16x!a> to tensor<1x8x8x16xf32>
  %s = tosa.reduce_sum %x {axis = 1 : i32} : (tensor<1x8x8x16xf32>) -> tensor<1x1x8x16xf32>
  %r = tosa.reduce_sum %s {axis = 2 : i32} : (tensor<1x1x8x16xf32>) -> tensor<1x1x1x16xf32>
  %q = quant.qcast %r : tensor<1x1x1x16xf32> to tensor<1x1x1x16x!c>
  return %q : tensor<1x1x1x16x!c>
}

// CHECK-LABEL: @select(
// U55-NOT: i1>
// U85: tosa.select
// CHECK: return
func.func @select(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %m = tosa.greater %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  %r = tosa.select %m, %x, %y : (tensor<4xi1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}
