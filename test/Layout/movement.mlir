// RUN: tosa-rescale-opt --choose-layouts=target=ethos-u85 %s | FileCheck %s
// RUN: tosa-rescale-opt --choose-layouts=target=tosa %s | FileCheck %s --check-prefix=TOSA

// Two transposes with a reshape between them undo each other.
// CHECK-LABEL: @there_and_back(
// CHECK-NOT: tosa.transpose
// CHECK: return
// TOSA-LABEL: @there_and_back(
// TOSA-COUNT-2: tosa.transpose
func.func @there_and_back(%x: tensor<4x6x32xi8>) -> tensor<24x32xi8> {
  %shape = tosa.const_shape {values = dense<[32, 24]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %0 = tosa.transpose %x {perms = array<i32: 2, 0, 1>} : (tensor<4x6x32xi8>) -> tensor<32x4x6xi8>
  %1 = tosa.reshape %0, %shape : (tensor<32x4x6xi8>, !tosa.shape<2>) -> tensor<32x24xi8>
  %2 = tosa.transpose %1 {perms = array<i32: 1, 0>} : (tensor<32x24xi8>) -> tensor<24x32xi8>
  return %2 : tensor<24x32xi8>
}

// CHECK-LABEL: @three_channels(
// CHECK-NOT: tosa.transpose
// CHECK: tosa.conv2d {{.*}} : (tensor<1x3x256x16xi8>, tensor<48x3x1x16xi8>
// CHECK-NOT: tosa.transpose
// CHECK: return
func.func @three_channels(%x: tensor<1x3x64x64xi8>) -> tensor<1x64x64x3xi8> {
  %0 = tosa.transpose %x {perms = array<i32: 0, 2, 3, 1>} : (tensor<1x3x64x64xi8>) -> tensor<1x64x64x3xi8>
  return %0 : tensor<1x64x64x3xi8>
}

// CHECK-LABEL: @heads(
// CHECK-COUNT-2: tosa.conv2d {{.*}} -> tensor<1x1x128x32xi32>
// CHECK: tosa.concat {{.*}} -> tensor<1x2x128x32xi8>
// CHECK-NEXT: return
func.func @heads(%x: tensor<1x1x128x8xi8>) -> tensor<1x2x128x32xi8> {
  %w = "tosa.const"() {values = dense<3> : tensor<64x1x1x8xi8>} : () -> tensor<64x1x1x8xi8>
  %zero = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %wide_zero = "tosa.const"() {values = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %multiplier = "tosa.const"() {values = dense<1073741824> : tensor<1xi32>} : () -> tensor<1xi32>
  %shift = "tosa.const"() {values = dense<36> : tensor<1xi8>} : () -> tensor<1xi8>
  %shape = tosa.const_shape {values = dense<[1, 128, 2, 32]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %0 = tosa.conv2d %x, %w, %wide_zero, %zero, %zero {acc_type = i32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}
    : (tensor<1x1x128x8xi8>, tensor<64x1x1x8xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x1x128x64xi32>
  %1 = tosa.rescale %0, %multiplier, %shift, %wide_zero, %zero {input_unsigned = false, output_unsigned = false, per_channel = false, rounding_mode = SINGLE_ROUND, scale32 = true}
    : (tensor<1x1x128x64xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<1x1x128x64xi8>
  %2 = tosa.reshape %1, %shape : (tensor<1x1x128x64xi8>, !tosa.shape<4>) -> tensor<1x128x2x32xi8>
  %3 = tosa.transpose %2 {perms = array<i32: 0, 2, 1, 3>} : (tensor<1x128x2x32xi8>) -> tensor<1x2x128x32xi8>
  return %3 : tensor<1x2x128x32xi8>
}
