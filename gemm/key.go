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
//
// That is MxNxK, the type, whether A and B are transposed, and then whatever is not the default.
// Valid shapes have the same key exactly when their canonical forms are equal.
func (s Shape) String() string {
	s = s.Canonical()
	var key strings.Builder
	fmt.Fprintf(&key, "%dx%dx%d:%v:%s", s.M, s.N, s.K, s.Type, s.Transposes())
	if s.Out != s.Type.Stored() {
		fmt.Fprintf(&key, ":out=%v", s.Out)
	}
	for _, name := range countNames {
		without := s
		*without.count(name) = 0
		if without.Canonical() == s {
			continue
		}
		if n := *s.count(name); n == Broadcast {
			fmt.Fprintf(&key, ":%s=%s", name, broadcastWord)
		} else {
			fmt.Fprintf(&key, ":%s=%d", name, n)
		}
	}
	if s.Epilogue != None {
		fmt.Fprintf(&key, ":epilogue=%v", s.Epilogue)
	}
	return key.String()
}

// Transposes returns "nn", "nt", "tn" or "tt": a letter for A and one for B.
func (s Shape) Transposes() string {
	letter := map[bool]string{false: "n", true: "t"}
	return letter[s.TransA] + letter[s.TransB]
}

// Parse is the inverse of [Shape.String], and returns a valid shape.
// All after MxNxK is optional and may come in any order; the type defaults to BF16.
func Parse(key string) (Shape, error) {
	parts := strings.Split(strings.ToLower(key), ":")
	s := Shape{Type: BF16}
	sizes := strings.Split(parts[0], "x")
	if len(sizes) != 3 {
		return Shape{}, invalid("%q does not start with MxNxK", key)
	}
	for i, size := range []*int{&s.M, &s.N, &s.K} {
		var err error
		if *size, err = parseCount("MNK"[i:i+1], sizes[i]); err != nil {
			return Shape{}, err
		}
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
	switch count := s.count(name); {
	case len(part) == 2 && strings.Trim(part, "nt") == "":
		s.TransA, s.TransB = part[0] == 't', part[1] == 't'
		return "the transposes", nil
	case !named:
		s.Type, err = ParseType(part)
		return "the type", err
	case name == "out":
		s.Out, err = ParseType(value)
	case name == "epilogue":
		s.Epilogue, err = ParseEpilogue(value)
	case count == nil:
		err = invalid("%q is none of out, epilogue, %s", name, strings.Join(countNames, ", "))
	case value == broadcastWord && (count == &s.StrideA || count == &s.StrideB):
		*count = Broadcast
	default:
		// Zero is refused: it means the default in a Shape, but broadcast or nothing elsewhere.
		if *count, err = parseCount(name, value); err == nil && *count == 0 {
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

// countNames are the optional integers of a key, in their order.
var countNames = []string{"batch", "lda", "ldb", "ldc", "stride_a", "stride_b", "stride_c"}

func (s *Shape) count(name string) *int {
	for i, field := range []*int{&s.Batch, &s.LDA, &s.LDB, &s.LDC, &s.StrideA, &s.StrideB, &s.StrideC} {
		if countNames[i] == name {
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
