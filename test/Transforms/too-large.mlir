// RUN: tosa-rescale-opt --lower-to-integer-tosa --split-input-file --verify-diagnostics %s

// expected-error @below {{is too large; the limit is 2147483647 elements}}
func.func @main(%x: tensor<4294967296x4294967296xi8>) -> tensor<4294967296x4294967296xi8> {
  return %x : tensor<4294967296x4294967296xi8>
}

// -----

func.func @main() -> tensor<100000x100000xi8> {
  // expected-error @below {{is too large}}
  %splat = "tosa.const"() {values = dense<1> : tensor<100000x100000xi8>} : () -> tensor<100000x100000xi8>
  return %splat : tensor<100000x100000xi8>
}
