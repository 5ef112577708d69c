// RUN: tosa-rescale-opt --verify-rescales=annotate %s | FileCheck %s

// CHECK-LABEL: @convolution
func.func @convolution(%x: tensor<1x2x2x2xi8>) {
  %weights = "tosa.const"() <{values = dense<[[[[1, -2]]], [[[10, 10]]]]> : tensor<2x1x1x2xi8>}> : () -> tensor<2x1x1x2xi8>
  %bias = "tosa.const"() <{values = dense<[0, 7]> : tensor<2xi32>}> : () -> tensor<2xi32>
  %lowest = "tosa.const"() <{values = dense<-128> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  // CHECK: tosa.conv2d {{.*}}range_by_channel = {{\[}}[-510, 255], [7, 5107]], range_stride = 1
  %sum = tosa.conv2d %x, %weights, %bias, %lowest, %zero {pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>, acc_type = i32} : (tensor<1x2x2x2xi8>, tensor<2x1x1x2xi8>, tensor<2xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x2x2x2xi32>
  // CHECK: tosa.transpose {{.*}}range_by_channel = {{\[}}[-510, 255], [7, 5107]], range_stride = 4
  %planes = tosa.transpose %sum {perms = array<i32: 0, 3, 1, 2>} : (tensor<1x2x2x2xi32>) -> tensor<1x2x2x2xi32>
  %flat = tosa.const_shape {values = dense<[2, 4]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %rows = tosa.reshape %planes, %flat : (tensor<1x2x2x2xi32>, !tosa.shape<2>) -> tensor<2x4xi32>
  // CHECK: tosa.reduce_sum {{.*}}range_by_channel = {{\[}}[-2040, 1020], [28, 20428]]
  %totals = tosa.reduce_sum %rows {axis = 1 : i32} : (tensor<2x4xi32>) -> tensor<2x1xi32>
  %start = tosa.const_shape {values = dense<[1, 0]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %size = tosa.const_shape {values = dense<[1, 4]> : tensor<2xindex>} : () -> !tosa.shape<2>
  // CHECK: tosa.slice {{.*}}range = [7, 5107]}
  %second = tosa.slice %rows, %start, %size : (tensor<2x4xi32>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x4xi32>
  // CHECK: tosa.concat {{.*}}range_by_channel = {{\[}}[7, 5107], [-510, 255], [7, 5107]]
  %joined = tosa.concat %second, %rows {axis = 0 : i32} : (tensor<1x4xi32>, tensor<2x4xi32>) -> tensor<3x4xi32>

  // A shift of 10 would be too small for the second channel.
  %multipliers = "tosa.const"() <{values = dense<1024> : tensor<2xi32>}> : () -> tensor<2xi32>
  %shifts = "tosa.const"() <{values = dense<[10, 14]> : tensor<2xi8>}> : () -> tensor<2xi8>
  %none = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  // CHECK: tosa.rescale {{.*}}range_by_channel = {{\[}}[-510, 255], [0, 319]]
  %scaled = tosa.rescale %sum, %multipliers, %shifts, %none, %none {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = true, input_unsigned = false, output_unsigned = false} : (tensor<1x2x2x2xi32>, tensor<2xi32>, tensor<2xi8>, tensor<1xi32>, tensor<1xi32>) -> tensor<1x2x2x2xi32>
  return
}

// CHECK-LABEL: @padding_adds_nothing
func.func @padding_adds_nothing(%x: tensor<1x2x1x1xi8>) {
  %positive = tosa.clamp %x {min_val = 10 : i8, max_val = 20 : i8} : (tensor<1x2x1x1xi8>) -> tensor<1x2x1x1xi8>
  %weights = "tosa.const"() <{values = dense<[[[[1]]], [[[2]]]]> : tensor<2x1x1x1xi8>}> : () -> tensor<2x1x1x1xi8>
  %bias = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  // CHECK: tosa.depthwise_conv2d {{.*}}range = [30, 60]
  %whole = tosa.depthwise_conv2d %positive, %weights, %bias, %zero, %zero {pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>, acc_type = i32} : (tensor<1x2x1x1xi8>, tensor<2x1x1x1xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x1x1x1xi32>
  // CHECK: tosa.depthwise_conv2d {{.*}}range = [0, 60]
  %padded = tosa.depthwise_conv2d %positive, %weights, %bias, %zero, %zero {pad = array<i64: 1, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>, acc_type = i32} : (tensor<1x2x1x1xi8>, tensor<2x1x1x1xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x2x1x1xi32>
  return
}

// CHECK-LABEL: @int48
func.func @int48(%x: tensor<1x1x1x2xi16>) {
  %weights = "tosa.const"() <{values = dense<[[[[7, -8]]], [[[0, 1]]]]> : tensor<2x1x1x2xi4>}> : () -> tensor<2x1x1x2xi4>
  %bias = "tosa.const"() <{values = dense<[-1099511627776, 1]> : tensor<2xi48>}> : () -> tensor<2xi48>
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi16>}> : () -> tensor<1xi16>
  %weight_zero = "tosa.const"() <{values = dense<0> : tensor<1xi4>}> : () -> tensor<1xi4>
  // CHECK: tosa.conv2d {{.*}}range_by_channel = {{\[}}[-1099512119288, -1099511136263], [-32767, 32768]]
  %sum = tosa.conv2d %x, %weights, %bias, %zero, %weight_zero {pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>, acc_type = i48} : (tensor<1x1x1x2xi16>, tensor<2x1x1x2xi4>, tensor<2xi48>, tensor<1xi16>, tensor<1xi4>) -> tensor<1x1x1x2xi48>
  return
}

!q = !quant.uniform<i8:f32, 0.5>

// CHECK-LABEL: @quantized_resource
func.func @quantized_resource(%x: tensor<1x1x2x!q>) {
  %weights = "tosa.const"() <{values = dense_resource<weights> : tensor<1x2x2xi8>}> : () -> tensor<1x2x2x!q>
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  // CHECK: tosa.matmul {{.*}}range_by_channel = {{\[}}[-512, 508], [-383, 382]]
  %sum = tosa.matmul %x, %weights, %zero, %zero : (tensor<1x1x2x!q>, tensor<1x2x2x!q>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x1x2xi32>
  return
}

{-# dialect_resources: {builtin: {weights: "0x01000000010203FF"}} #-}
