// RUN: printf '' > %t.empty
// RUN: echo kept > %t.out
// RUN: not tosa-rescale-opt %t.empty -o %t.out 2>&1 | FileCheck %s --check-prefix=EMPTY
// RUN: grep kept %t.out
// EMPTY: .empty:1:1: error: the file is empty

// RUN: seq 300 | tr -c x '[' | not tosa-rescale-opt 2>&1 | FileCheck %s --check-prefix=DEEP
// DEEP: error: brackets nest deeper than the limit of 200

// RUN: not tosa-rescale-opt --insert-rescales=target=z80 %s 2>&1 | FileCheck %s --check-prefix=TARGET
// TARGET: error: unknown target 'z80'; choose from tosa, ethos-u55, ethos-u65, ethos-u85

// RUN: env printf '\357\273\277module @marked {}\r\n' > %t.marked
// RUN: tosa-rescale-opt %t.marked | FileCheck %s --check-prefix=MARKED
// MARKED: module @marked
module {}
