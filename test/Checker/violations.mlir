// RUN: tosa-rescale-opt --verify-rescales --split-input-file --verify-diagnostics %s

func.func @each_fault_once(%x: tensor<1xi32>) {
  %one = "tosa.const"() <{values = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
  // expected-error @+1 {{'tosa.add' op may overflow: the sum spans [-2147483647, 2147483648], but the limit is [-2147483648, 2147483647]}}
  %sum = tosa.add %x, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
  %magnitude = tosa.abs %sum : (tensor<1xi32>) -> tensor<1xi32>
  // expected-error @+1 {{may divide by zero: the divisor spans [0, 2147483647]}}
  %quotient = tosa.intdiv %one, %magnitude : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
  return
}

// -----

func.func @rescale(%x: tensor<4xi16>, %wide: tensor<4xi48>, %any: tensor<1xi32>) {
  %multiplier = "tosa.const"() <{values = dense<1073741824> : tensor<1xi32>}> : () -> tensor<1xi32>
  %shift = "tosa.const"() <{values = dense<15> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi16>}> : () -> tensor<1xi16>
  // expected-error @+1 {{the input less its zero point spans [-32768, 32767], but the limit is [-16384, 16383]}}
  %a = tosa.rescale %x, %multiplier, %shift, %zero, %zero {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<4xi16>, tensor<1xi32>, tensor<1xi8>, tensor<1xi16>, tensor<1xi16>) -> tensor<4xi16>
  %enough = "tosa.const"() <{values = dense<16> : tensor<1xi8>}> : () -> tensor<1xi8>
  // expected-error @+1 {{the multiplier spans [-2147483648, 2147483647], but the limit is [0, 2147483647]}}
  %b = tosa.rescale %x, %any, %enough, %zero, %zero {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<4xi16>, tensor<1xi32>, tensor<1xi8>, tensor<1xi16>, tensor<1xi16>) -> tensor<4xi16>
  %wide_zero = "tosa.const"() <{values = dense<0> : tensor<1xi48>}> : () -> tensor<1xi48>
  // expected-error @+1 {{needs the 16-bit multiplier for a 48-bit input}}
  %c = tosa.rescale %wide, %multiplier, %shift, %wide_zero, %zero {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<4xi48>, tensor<1xi32>, tensor<1xi8>, tensor<1xi48>, tensor<1xi16>) -> tensor<4xi16>
  // expected-error @+1 {{cannot be unsigned on both sides}}
  %d = tosa.rescale %x, %multiplier, %enough, %zero, %zero {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = true, output_unsigned = true} : (tensor<4xi16>, tensor<1xi32>, tensor<1xi8>, tensor<1xi16>, tensor<1xi16>) -> tensor<4xi16>
  return
}

// -----

func.func @long_sums(%a: tensor<1x1x131072xi8>, %b: tensor<1x131072x1xi8>, %any: tensor<?xi8>) {
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  // expected-error @+1 {{the accumulator spans [-2130706432, 2147483648]}}
  %product = tosa.matmul %a, %b, %zero, %zero : (tensor<1x1x131072xi8>, tensor<1x131072x1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x1x1xi32>
  %wide = tosa.cast %any : (tensor<?xi8>) -> tensor<?xi32>
  // expected-error @+1 {{may overflow: the sum spans}}
  %sum = tosa.reduce_sum %wide {axis = 0 : i32} : (tensor<?xi32>) -> tensor<1xi32>
  return
}

// -----

func.func @indices(%values: tensor<1x2x1xf32>, %any: tensor<1x2xi32>, %flags: tensor<1x2xi1>) {
  // expected-error @+1 {{the index spans [-2147483648, 2147483647], but the limit is [0, 1]}}
  %read = tosa.gather %values, %any : (tensor<1x2x1xf32>, tensor<1x2xi32>) -> tensor<1x2x1xf32>
  %bits = tosa.cast %flags : (tensor<1x2xi1>) -> tensor<1x2xi32>
  // expected-error @+1 {{may write to the same index twice}}
  %clash = tosa.scatter %values, %bits, %values : (tensor<1x2x1xf32>, tensor<1x2xi32>, tensor<1x2x1xf32>) -> tensor<1x2x1xf32>
  %swap = "tosa.const"() <{values = dense<[[1, 0]]> : tensor<1x2xi32>}> : () -> tensor<1x2xi32>
  %swapped = tosa.scatter %values, %swap, %values : (tensor<1x2x1xf32>, tensor<1x2xi32>, tensor<1x2x1xf32>) -> tensor<1x2x1xf32>
  return
}

// -----

func.func @unbounded_loop(%flag: tensor<1xi1>) {
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %r:2 = tosa.while_loop (%more = %flag, %count = %zero) : (tensor<1xi1>, tensor<1xi32>) -> (tensor<1xi1>, tensor<1xi32>) {
    tosa.yield %more : tensor<1xi1>
  } do {
  ^body(%more: tensor<1xi1>, %count: tensor<1xi32>):
    %one = "tosa.const"() <{values = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    // expected-error @+1 {{it depends on value #1 that a loop carries, which has no bound}}
    %next = tosa.add %count, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    tosa.yield %more, %next : tensor<1xi1>, tensor<1xi32>
  }
  return
}

// -----

// MLIR's verifier and tosa-validate accept all of these.
func.func @shapes(%x: tensor<4xi8>, %m: tensor<1x4x3xi8>, %image: tensor<1x1x1x3xi8>) {
  %two = tosa.const_shape {values = dense<[2]> : tensor<1xindex>} : () -> !tosa.shape<1>
  %three = tosa.const_shape {values = dense<[3]> : tensor<1xindex>} : () -> !tosa.shape<1>
  // expected-error @+1 {{takes 2 elements from index 3 of 4}}
  %slice = tosa.slice %x, %three, %two : (tensor<4xi8>, !tosa.shape<1>, !tosa.shape<1>) -> tensor<2xi8>
  // expected-error @+1 {{repeats 4 elements 2 times, for a result of 7}}
  %tile = tosa.tile %x, %two : (tensor<4xi8>, !tosa.shape<1>) -> tensor<7xi8>
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  // expected-error @+1 {{has a result that is not its operands' broadcast}}
  %product = tosa.mul %zero, %zero, %zero : (tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<7xi32>
  // expected-error @+1 {{needs the shapes [N,H,C], [N,C,W] and [N,H,W]}}
  %matmul = tosa.matmul %m, %m, %zero, %zero : (tensor<1x4x3xi8>, tensor<1x4x3xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x4x3xi32>
  %bias = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  // expected-error @+1 {{disagree on the batch size or the channels}}
  %conv = tosa.conv2d %image, %image, %bias, %zero, %zero {pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>, acc_type = i32} : (tensor<1x1x1x3xi8>, tensor<1x1x1x3xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x1x1x5xi32>
  // expected-error @+1 {{cannot change the batch size or the channels}}
  %pool = tosa.max_pool2d %image {kernel = array<i64: 1, 1>, stride = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>} : (tensor<1x1x1x3xi8>) -> tensor<1x1x1x2xi8>
  return
}

// -----

func.func @beyond_the_specification(%x: tensor<1xi64>, %byte: tensor<1xi8>) {
  // expected-error @+1 {{has a result wider than any integer of TOSA 1.0}}
  %sum = tosa.add %x, %x : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi64>
  %short = "tosa.const"() <{values = dense<0> : tensor<255xi8>}> : () -> tensor<255xi8>
  // expected-error @+1 {{needs a table of 256 entries}}
  %entry = tosa.table %byte, %short : (tensor<1xi8>, tensor<255xi8>) -> tensor<1xi8>
  return
}
