package gemm

import "strings"

// maxElements bounds an operand's span far above any memory, and far enough below 2⁶³ that byte
// counts and their sums cannot overflow.
const maxElements = 1 << 48

// Validate returns nil, or an [ErrInvalidShape] that names the first field at fault.
func (s Shape) Validate() error {
	for _, f := range [...]struct {
		name         string
		value, least int
	}{
		{"M", s.M, 0}, {"N", s.N, 0}, {"K", s.K, 0}, {"Batch", s.Batch, 0}, {"Groups", s.Groups, 0},
		{"LDA", s.LDA, 0}, {"LDB", s.LDB, 0}, {"LDC", s.LDC, 0},
		{"StrideA", s.StrideA, Broadcast}, {"StrideB", s.StrideB, Broadcast}, {"StrideC", s.StrideC, 0},
	} {
		if f.value < f.least {
			return invalid("%s is %d, which is negative", f.name, f.value)
		}
		if f.value > maxElements {
			return invalid("%s is %d, which is over the limit of 2^48", f.name, f.value)
		}
	}
	if err := s.validateTypes(); err != nil {
		return err
	}
	if err := s.validateGroups(); err != nil {
		return err
	}
	if !s.Epilogue.valid() {
		return invalid("Epilogue is %v, which is no epilogue", s.Epilogue)
	}
	if s.Epilogue.Gated() && s.N%2 != 0 {
		return invalid("N is %d, but %v needs as many columns for the gate as for the up projection", s.N, s.Epilogue)
	}
	if err := s.ScaleA.validate("A", s.Type); err != nil {
		return err
	}
	if err := s.ScaleB.validate("B", s.Type); err != nil {
		return err
	}

	if err := s.A().validate("A"); err != nil {
		return err
	}
	if err := s.B().validate("B"); err != nil {
		return err
	}
	c := s.C()
	if err := c.validate("C"); err != nil {
		return err
	}
	if !c.disjoint() {
		return invalid("StrideC is %d, so the %d×%d matrices of C, with LDC %d, overlap", c.Stride, c.Rows, c.Cols, c.LD)
	}
	return nil
}

func (s Shape) validateTypes() error {
	bothFP8 := s.Type.HasScales() && s.TypeB.HasScales()
	outAllowed := s.Out.Stored() == s.defaultOut() || s.Out == F32 || s.Out == F16 && s.Type.HasScales()
	switch {
	case s.Type == 0:
		return invalid("Type is not set")
	case !s.Type.valid():
		return invalid("Type is %v, which is no element type", s.Type)
	case s.TypeB != 0 && s.TypeB != s.Type && !bothFP8:
		return invalid("Type is %v and TypeB is %v, but only the FP8 types can be mixed", s.Type, s.TypeB)
	case s.Out != 0 && !outAllowed:
		return invalid("%v inputs cannot have %v output", s.Type, s.Out)
	}
	return nil
}

// validate checks the scaling of the operand "A" or "B".
func (s Scaling) validate(operand string, t Type) error {
	switch {
	case s == 0:
		return nil
	case !s.valid():
		return invalid("Scale%s is %v, which is no scaling", operand, s)
	case !t.HasScales():
		return invalid("Scale%s is %v, but only FP8 has scales, and the type is %v", operand, s, t)
	case !strings.Contains(scalings[s].operands, operand):
		return invalid("Scale%s is %v, which is for %s only", operand, s, scalings[s].operands)
	}
	return nil
}

func (l Layout) validate(name string) error {
	if l.LD < l.Cols {
		return invalid("LD%s is %d, but a stored row of %s has %d elements", name, l.LD, name, l.Cols)
	}
	// The sizes are multiplied in floating point, because integers could overflow.
	matrix := float64(l.Rows) * float64(l.LD)
	if matrix > maxElements || float64(l.Batch-1)*float64(l.Stride)+matrix > maxElements {
		return invalid("%s, a batch of %d with %d rows of %d, spans over 2^48 elements", name, l.Batch, l.Rows, l.LD)
	}
	return nil
}

// disjoint reports whether the matrices of a batch cannot overlap. They must either follow one another,
// or lie side by side within each row, as the heads of an attention layer do.
func (l Layout) disjoint() bool {
	if l.Batch == 1 || l.Span() == 0 {
		return true
	}
	stacked := l.Stride >= (l.Rows-1)*l.LD+l.Cols
	sideBySide := l.Stride >= l.Cols && (l.Batch-1)*l.Stride+l.Cols <= l.LD
	return stacked || sideBySide
}
