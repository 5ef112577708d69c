// RUN: tosa-rescale-opt --choose-npu-forms=target=ethos-u55 %s | FileCheck %s --check-prefixes=CHECK,U55
// RUN: tosa-rescale-opt --choose-npu-forms=target=ethos-u85 %s | FileCheck %s --check-prefixes=CHECK,U85
// RUN: tosa-rescale-opt %s -o %t
// RUN: tosa-rescale-opt --choose-npu-forms=target=tosa %s | diff %t -

// A no-op maximum moves a lone table from the pooling unit to the elementwise unit.
// CHECK-LABEL: @lone_table(
// CHECK: tosa.maximum
// CHECK: %[[COPY:.*]] = tosa.rescale {{.*}} -> tensor<64xi8>
// CHECK: tosa.table %[[COPY]]
func.func @lone_table(%x: tensor<64xi8>) -> tensor<64xi8> {
  %t = "tosa.const"() <{values = dense<3> : tensor<256xi8>}> : () -> tensor<256xi8>
  %r = tosa.table %x, %t : (tensor<64xi8>, tensor<256xi8>) -> tensor<64xi8>
  return %r : tensor<64xi8>
}

// A table moves above a reshape, and fuses into the pool before it.
// CHECK-LABEL: @table_behind_reshape(
// CHECK: %[[POOL:.*]] = tosa.max_pool2d
// CHECK-NEXT: %[[TABLE:.*]] = tosa.table %[[POOL]]
// CHECK: %[[FLAT:.*]] = tosa.reshape %[[TABLE]]
// CHECK-NEXT: return %[[FLAT]]
func.func @table_behind_reshape(%x: tensor<1x4x4x8xi8>) -> tensor<32xi8> {
  %t = "tosa.const"() <{values = dense<3> : tensor<256xi8>}> : () -> tensor<256xi8>
  %s = tosa.const_shape {values = dense<32> : tensor<1xindex>} : () -> !tosa.shape<1>
  %p = tosa.max_pool2d %x {kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>} : (tensor<1x4x4x8xi8>) -> tensor<1x2x2x8xi8>
  %f = tosa.reshape %p, %s : (tensor<1x2x2x8xi8>, !tosa.shape<1>) -> tensor<32xi8>
  %r = tosa.table %f, %t : (tensor<32xi8>, tensor<256xi8>) -> tensor<32xi8>
  return %r : tensor<32xi8>
}

// Both readers take the reshaped tensor, so Vela need not copy it.
// CHECK-LABEL: @reshape_beside_clamp(
// CHECK: %[[FLAT:.*]] = tosa.reshape %arg0
// CHECK-NEXT: tosa.clamp %[[FLAT]]
// CHECK: return %[[FLAT]]
func.func @reshape_beside_clamp(%x: tensor<4x8xi8>) -> (tensor<32xi8>, tensor<4x8xi8>) {
  %s = tosa.const_shape {values = dense<32> : tensor<1xindex>} : () -> !tosa.shape<1>
  %f = tosa.reshape %x, %s : (tensor<4x8xi8>, !tosa.shape<1>) -> tensor<32xi8>
  %c = tosa.clamp %x {min_val = 0 : i8, max_val = 9 : i8} : (tensor<4x8xi8>) -> tensor<4x8xi8>
  return %f, %c : tensor<32xi8>, tensor<4x8xi8>
}

// A multiplication by 1 takes a lone rescale in.
// CHECK-LABEL: @lone_rescale(
// CHECK: %[[WIDE:.*]] = tosa.mul
// CHECK: tosa.rescale %[[WIDE]], {{.*}} -> tensor<64xi8>
func.func @lone_rescale(%x: tensor<64xi8>) -> tensor<64xi8> {
  %m = "tosa.const"() <{values = dense<1500000000> : tensor<1xi32>}> : () -> tensor<1xi32>
  %s = "tosa.const"() <{values = dense<31> : tensor<1xi8>}> : () -> tensor<1xi8>
  %z = "tosa.const"() <{values = dense<5> : tensor<1xi8>}> : () -> tensor<1xi8>
  %r = tosa.rescale %x, %m, %s, %z, %z {input_unsigned = false, output_unsigned = false, per_channel = false, rounding_mode = SINGLE_ROUND, scale32 = true} : (tensor<64xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<64xi8>
  return %r : tensor<64xi8>
}

// U55 copies a broadcast constant to SRAM. U85 chains the rescale through an addition of 0.
// CHECK-LABEL: @gain_by_channel(
// U55: %[[STAGED:.*]] = tosa.maximum {{.*}} -> tensor<1x4xi32>
// U55: %[[PRODUCT:.*]] = tosa.mul %arg0, %[[STAGED]]
// U55: tosa.rescale %[[PRODUCT]]
// U85-NOT: tosa.maximum
// U85: %[[PRODUCT:.*]] = tosa.mul
// U85: %[[SUM:.*]] = tosa.add %[[PRODUCT]]
// U85: tosa.rescale %[[SUM]]
func.func @gain_by_channel(%x: tensor<256x4xi32>) -> tensor<256x4xi8> {
  %g = "tosa.const"() <{values = dense<[[3, 5, 7, 9]]> : tensor<1x4xi32>}> : () -> tensor<1x4xi32>
  %m = "tosa.const"() <{values = dense<1500000000> : tensor<1xi32>}> : () -> tensor<1xi32>
  %s = "tosa.const"() <{values = dense<31> : tensor<1xi8>}> : () -> tensor<1xi8>
  %z8 = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %z32 = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %p = tosa.mul %x, %g, %z8 : (tensor<256x4xi32>, tensor<1x4xi32>, tensor<1xi8>) -> tensor<256x4xi32>
  %r = tosa.rescale %p, %m, %s, %z32, %z8 {input_unsigned = false, output_unsigned = false, per_channel = false, rounding_mode = SINGLE_ROUND, scale32 = true} : (tensor<256x4xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<256x4xi8>
  return %r : tensor<256x4xi8>
}
