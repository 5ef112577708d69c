// RUN: tosa-rescale-opt --verify-rescales=annotate %s | FileCheck %s

// CHECK-LABEL: @square
func.func @square(%x: tensor<4xi8>, %y: tensor<4xi8>) {
  %none = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  // CHECK: tosa.mul {{.*}}range = [0, 16384]
  %square = tosa.mul %x, %x, %none : (tensor<4xi8>, tensor<4xi8>, tensor<1xi8>) -> tensor<4xi32>
  // CHECK: tosa.mul {{.*}}range = [-16256, 16384]
  %product = tosa.mul %x, %y, %none : (tensor<4xi8>, tensor<4xi8>, tensor<1xi8>) -> tensor<4xi32>
  %a = tosa.cast %x : (tensor<4xi8>) -> tensor<4xi32>
  %b = tosa.cast %x : (tensor<4xi8>) -> tensor<4xi32>
  // CHECK: tosa.mul {{.*}}range = [0, 16384]
  %copies = tosa.mul %a, %b, %none : (tensor<4xi32>, tensor<4xi32>, tensor<1xi8>) -> tensor<4xi32>
  return
}

// CHECK-LABEL: @wrapping_is_legal
func.func @wrapping_is_legal(%x: tensor<1xi32>, %byte: tensor<1xi8>) {
  %none = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  // CHECK: tosa.mul {{.*}}range = [-2147483648, 2147483647]
  %product = tosa.mul %x, %x, %none : (tensor<1xi32>, tensor<1xi32>, tensor<1xi8>) -> tensor<1xi32>
  %mask = "tosa.const"() <{values = dense<15> : tensor<1xi32>}> : () -> tensor<1xi32>
  // CHECK: tosa.bitwise_and {{.*}}range = [0, 15]
  %nibble = tosa.bitwise_and %x, %mask : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
  %offset = "tosa.const"() <{values = dense<200> : tensor<1xi32>}> : () -> tensor<1xi32>
  %moved = tosa.add %nibble, %offset : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
  // CHECK: tosa.cast {{.*}}range = [-56, -41]
  %wrapped = tosa.cast %moved : (tensor<1xi32>) -> tensor<1xi8>
  // CHECK: tosa.clz {{.*}}range = [28, 32]
  %zeros = tosa.clz %nibble : (tensor<1xi32>) -> tensor<1xi32>
  // CHECK: tosa.logical_left_shift {{.*}}range = [200, 6553600]
  %shifted = tosa.logical_left_shift %offset, %nibble : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
  return
}

// CHECK-LABEL: @decided_comparison
func.func @decided_comparison(%x: tensor<1xi8>) {
  %wide = tosa.cast %x : (tensor<1xi8>) -> tensor<1xi32>
  %large = "tosa.const"() <{values = dense<128> : tensor<1xi32>}> : () -> tensor<1xi32>
  // CHECK: tosa.greater {{.*}}range = [0, 0]
  %never = tosa.greater %wide, %large : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi1>
  // CHECK: tosa.select {{.*}}range = [-128, 127]
  %chosen = tosa.select %never, %large, %wide : (tensor<1xi1>, tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
  return
}

// CHECK-LABEL: @unsigned_rescale
func.func @unsigned_rescale(%x: tensor<1xi8>) {
  %multiplier = "tosa.const"() <{values = dense<1073741824> : tensor<1xi32>}> : () -> tensor<1xi32>
  %shift = "tosa.const"() <{values = dense<30> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero_point = "tosa.const"() <{values = dense<-56> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi16>}> : () -> tensor<1xi16>
  // The zero point's bits read as 200.
  // CHECK: tosa.rescale {{.*}}range = [-200, 55]
  %y = tosa.rescale %x, %multiplier, %shift, %zero_point, %zero {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = true, output_unsigned = false} : (tensor<1xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi16>) -> tensor<1xi16>
  return
}

// CHECK-LABEL: @reachable_rows
func.func @reachable_rows(%flag: tensor<1x2xi1>) {
  %index = tosa.cast %flag : (tensor<1x2xi1>) -> tensor<1x2xi32>
  %table = "tosa.const"() <{values = dense<[[[1, -5], [3, -6], [100, 100]]]> : tensor<1x3x2xi8>}> : () -> tensor<1x3x2xi8>
  // CHECK: tosa.gather {{.*}}range_by_channel = {{\[}}[1, 3], [-6, -5]]
  %rows = tosa.gather %table, %index : (tensor<1x3x2xi8>, tensor<1x2xi32>) -> tensor<1x2x2xi8>
  return
}
