define i128 @rk.fptoSIGNi.sat.i128.FROM(FLOAT %given) alwaysinline {
  %x = WIDEN FLOAT %given to double
  %plain = fptoSIGNi double %x to i128
  %is_low = fcmp ole double %x, LOW
  %is_high = fcmp oge double %x, HIGH
  %is_nan = fcmp uno double %x, 0.0
  %raised = select i1 %is_low, i128 MINIMUM, i128 %plain
  %bounded = select i1 %is_high, i128 MAXIMUM, i128 %raised
  %result = select i1 %is_nan, i128 0, i128 %bounded
  ret i128 %result
}
