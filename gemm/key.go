package gemm

import (
	"fmt"
	"strconv"
	"strings"
)

// String returns the canonical key of a shape, such as
//
//	16x4096x4096:bf16:nt
//	1024x64x1024:f16:nn:out=f32:batch=8:stride_b=broadcast:epilogue=bias
//	16x4096x4096:e4m3:nt:scale_a=1x128:scale_b=128x128
//	1024x1536x2048:bf16:nt:groups=128
//
// That is MxNxK, the type, whether A and B are transposed, and then whatever is not the default.
// Valid shapes have the same key exactly when their canonical forms are equal.
func (s Shape) String() string {
	s = s.Canonical()
	var key strings.Builder
	fmt.Fprintf(&key, "%dx%dx%d:%v:%s", s.M, s.N, s.K, s.Type, s.Transposes())
	if s.TypeB != 0 {
		fmt.Fprintf(&key, ":type_b=%v", s.TypeB)
	}
	if s.ScaleA > PerTensor {
		fmt.Fprintf(&key, ":scale_a=%v", s.ScaleA)
	}
	if s.ScaleB > PerTensor {
		fmt.Fprintf(&key, ":scale_b=%v", s.ScaleB)
	}
	if s.Out != s.defaultOut() {
		fmt.Fprintf(&key, ":out=%v", s.Out)
	}
	for _, name := range intFieldNames {
		switch value := *s.intField(name); {
		case s.hasDefault(name):
		case value == Broadcast:
			fmt.Fprintf(&key, ":%s=%s", name, broadcastWord)
		default:
			fmt.Fprintf(&key, ":%s=%d", name, value)
		}
	}
	if s.Epilogue != None {
		fmt.Fprintf(&key, ":epilogue=%v", s.Epilogue)
	}
	return key.String()
}

// hasDefault reports whether a canonical shape would be the same with one of its integer fields left out.
func (s Shape) hasDefault(name string) bool {
	without := s
	*without.intField(name) = 0
	return without.Canonical() == s
}

// Transposes returns "nn", "nt", "tn" or "tt": a letter for A and one for B.
func (s Shape) Transposes() string {
	return transposeLetter(s.TransA) + transposeLetter(s.TransB)
}

func transposeLetter(transposed bool) string {
	if transposed {
		return "t"
	}
	return "n"
}

// Parse is the inverse of [Shape.String], and returns a valid shape.
// The parts after MxNxK are optional, and may come in any order. The type defaults to BF16.
func Parse(key string) (Shape, error) {
	parts := strings.Split(strings.ToLower(key), ":")
	s := Shape{Type: BF16}
	sizes := strings.Split(parts[0], "x")
	if len(sizes) != 3 {
		return Shape{}, invalid("%q does not start with MxNxK", key)
	}
	for i, size := range []*int{&s.M, &s.N, &s.K} {
		value, err := parseCount("MNK"[i:i+1], sizes[i])
		if err != nil {
			return Shape{}, err
		}
		*size = value
	}
	given := map[string]bool{}
	for _, part := range parts[1:] {
		name, err := s.parsePart(part)
		if err != nil {
			return Shape{}, err
		}
		if given[name] {
			return Shape{}, invalid("%q gives %s twice", key, name)
		}
		given[name] = true
	}
	if err := s.Validate(); err != nil {
		return Shape{}, err
	}
	return s, nil
}

// parsePart sets the field that a part of a key gives, and returns its name.
func (s *Shape) parsePart(part string) (name string, err error) {
	name, value, named := strings.Cut(part, "=")
	switch field := s.intField(name); {
	case len(part) == 2 && strings.Trim(part, "nt") == "":
		s.TransA, s.TransB = part[0] == 't', part[1] == 't'
		return "the transposes", nil
	case !named:
		s.Type, err = ParseType(part)
		return "the type", err
	case name == "type_b":
		s.TypeB, err = ParseType(value)
	case name == "scale_a":
		s.ScaleA, err = ParseScaling(value)
	case name == "scale_b":
		s.ScaleB, err = ParseScaling(value)
	case name == "out":
		s.Out, err = ParseType(value)
	case name == "epilogue":
		s.Epilogue, err = ParseEpilogue(value)
	case field == nil:
		err = invalid("%q is none of out, epilogue, %s, type_b, scale_a, scale_b", name, strings.Join(intFieldNames, ", "))
	case value == broadcastWord && (field == &s.StrideA || field == &s.StrideB):
		*field = Broadcast
	default:
		// Zero is refused as ambiguous: it means the default in a Shape, but a broadcast in cuBLAS.
		*field, err = parseCount(name, value)
		if err == nil && *field == 0 {
			err = invalid("%s is 0: leave it out for the default", name)
		}
	}
	return name, err
}

func parseCount(name, text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, strconv.IntSize-1)
	if err != nil {
		return 0, invalid("%s is %q, which is not a whole number from 0 to 2^48", name, text)
	}
	return int(n), nil
}

const broadcastWord = "broadcast"

// intFieldNames are the names of a key's optional integers, in their order in the key.
var intFieldNames = []string{"batch", "groups", "lda", "ldb", "ldc", "stride_a", "stride_b", "stride_c"}

// intField returns the field that has one of those names, or nil.
func (s *Shape) intField(name string) *int {
	for i, field := range []*int{&s.Batch, &s.Groups, &s.LDA, &s.LDB, &s.LDC, &s.StrideA, &s.StrideB, &s.StrideC} {
		if intFieldNames[i] == name {
			return field
		}
	}
	return nil
}

// MarshalText returns the key of a valid shape.
func (s Shape) MarshalText() ([]byte, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	return []byte(s.String()), nil
}

// UnmarshalText sets s to the canonical shape of a key.
func (s *Shape) UnmarshalText(key []byte) error {
	parsed, err := Parse(string(key))
	if err == nil {
		*s = parsed.Canonical()
	}
	return err
}
