// RUN: tosa-rescale-opt --legalize-for-target=target=ethos-u55 %s | FileCheck %s --check-prefix=LEGAL
// RUN: tosa-rescale-opt --work-around-vela=target=ethos-u55 %s | FileCheck %s --check-prefix=VELA
// RUN: tosa-rescale-opt --legalize-for-target --work-around-vela %s | FileCheck %s --check-prefix=PLAIN

// LEGAL-LABEL: @large_stride(
// LEGAL: tosa.reshape {{.*}} -> tensor<1x1x20x5xi8>
// LEGAL: tosa.conv2d {{.*}} stride = array<i64: 1, 1>} : (tensor<1x1x20x5xi8>, tensor<4x1x2x5xi8>
// PLAIN-LABEL: @large_stride(
// PLAIN: stride = array<i64: 1, 5>
func.func @large_stride(%x: tensor<1x1x100x1xi8>) -> tensor<1x1x19x4xi32> {
  %weights = "tosa.const"() {values = dense<3> : tensor<4x1x10x1xi8>} : () -> tensor<4x1x10x1xi8>
  %bias = "tosa.const"() {values = dense<0> : tensor<4xi32>} : () -> tensor<4xi32>
  %zero = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %y = tosa.conv2d %x, %weights, %bias, %zero, %zero {acc_type = i32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 5>} : (tensor<1x1x100x1xi8>, tensor<4x1x10x1xi8>, tensor<4xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x1x19x4xi32>
  return %y : tensor<1x1x19x4xi32>
}

// VELA-LABEL: @unused_input(
// VELA: tosa.slice %arg0
// PLAIN-LABEL: @unused_input(
// PLAIN-NOT: tosa.slice
func.func @unused_input(%unused: tensor<4xi32>, %x: tensor<4xi32>) -> tensor<4xi32> {
  %y = tosa.maximum %x, %x : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}
