package registry

import (
	"errors"
	"slices"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
)

// Set is the families of one device.
type Set struct {
	Target family.Target
	// Members are the built-in families in the table's order, and then the caller's.
	Members []*Member
	// Missing says why each other built-in family of such a device could not be opened.
	Missing map[string]error
}

// Open opens the built-in families on a device.
func Open(config family.Config, logger *zerolog.Logger) (*Set, error) {
	set := &Set{Target: config.Target, Missing: map[string]error{}}
	for _, spec := range table {
		if !spec.IsFor(config.Target) {
			continue
		}
		member, err := open(spec, config)
		switch {
		case err == nil:
			set.Members = append(set.Members, member)
			config.Earlier = append(config.Earlier, member)
		case isRequired(spec, config, err):
			return nil, errors.Join(err, set.Close())
		default:
			set.Missing[spec.Name] = err
			if spec.Warning != "" && !errors.Is(err, family.ErrTurnedOff) {
				logger.Warn().Err(err).Msg(spec.Warning)
			}
		}
	}
	return set, nil
}

// isRequired reports whether a set is useless without a family that has failed to open.
func isRequired(spec *family.Spec, config family.Config, openErr error) bool {
	// A later family's order would give other bits than another process gets. That cannot happen on a platform which
	// never has the family.
	setsBits := config.BatchInvariant && spec.ReferenceOrder != nil && !errors.Is(openErr, device.ErrUnsupported)
	return spec.Fallback || setsBits || spec.Required != nil && spec.Required(config)
}

func open(spec *family.Spec, config family.Config) (*Member, error) {
	if spec.Version == nil {
		provider, err := spec.Open(config)
		if err == nil && provider.LibraryVersion == "" {
			panic("registry: the family " + spec.Name + " has no version")
		}
		return &Member{spec, provider.LibraryVersion, provider}, err
	}
	version, err := spec.Version(config.Target)
	if err != nil {
		return nil, err
	}
	provider, err := spec.Open(config)
	return &Member{spec, version, provider}, err
}

// Probe returns why a family cannot be opened, or nil if it can.
func Probe(spec *family.Spec, config family.Config) error {
	member, err := open(spec, config)
	if err != nil {
		return err
	}
	return member.close()
}

// Describe returns the set that [Open] would return on a device that is not in this machine. Its members have
// versions and know what they support, but they cannot offer or build. libraryVersions has the version of each
// family that is a library on that other machine. A library that is not listed counts as missing.
func Describe(target family.Target, libraryVersions map[string]string) (*Set, error) {
	set := &Set{Target: target}
	for _, spec := range table {
		if !spec.IsFor(target) {
			continue
		}
		version := libraryVersions[spec.Name]
		if spec.Version != nil {
			var err error
			version, err = spec.Version(target)
			if err != nil && !errors.Is(err, device.ErrUnsupported) {
				return nil, err
			}
		}
		if version != "" {
			set.Members = append(set.Members, &Member{spec: spec, version: version})
		}
	}
	return set, nil
}

// Close closes the families, the last one first.
func (s *Set) Close() (err error) {
	for _, member := range slices.Backward(s.Members) {
		err = errors.Join(err, member.close())
	}
	return err
}

// Member returns the family that has a name, or nil.
func (s *Set) Member(name string) *Member {
	return s.first(func(m *Member) bool { return m.Name() == name })
}

// Fallback returns the family that runs every valid shape at any alignment.
func (s *Set) Fallback() *Member {
	return s.first(func(m *Member) bool { return m.spec.Fallback })
}

func (s *Set) first(test func(*Member) bool) *Member {
	if i := slices.IndexFunc(s.Members, test); i >= 0 {
		return s.Members[i]
	}
	return nil
}

// Versions returns the version of each family.
func (s *Set) Versions() map[string]string {
	versions := map[string]string{}
	for _, member := range s.Members {
		versions[member.Name()] = member.version
	}
	return versions
}

// Supports reports whether a kernel of a family could take part in a shape's race, either by itself or wrapped
// by a later family.
func (s *Set) Supports(name string, shape gemm.Shape) bool {
	i := slices.Index(s.Members, s.Member(name))
	return i >= 0 && reaches(s.Target, s.Members[i], s.Members[i+1:], shape)
}

// reaches reports whether a family supports a shape, or one on which any of some later families would run its kernels.
func reaches(target family.Target, inner *Member, later []*Member, shape gemm.Shape) bool {
	if inner.supports(target, shape) {
		return true
	}
	for i, wrapper := range later {
		if wrapper.spec.InnerShapes == nil || !wrapper.accepts(shape) {
			continue
		}
		reachesInner := func(shape gemm.Shape) bool { return reaches(target, inner, later[:i], shape) }
		if slices.ContainsFunc(wrapper.spec.InnerShapes(target, shape), reachesInner) {
			return true
		}
	}
	return false
}

// ReferenceOrder returns the [Order] that sets a shape's bits under batch invariance.
func (s *Set) ReferenceOrder(shape gemm.Shape) string {
	return referenceOrder(s.Target, s.Members, shape)
}

func referenceOrder(target family.Target, members []*Member, shape gemm.Shape) string {
	for i, m := range members {
		if m.spec.ReferenceOrder == nil || !m.accepts(shape) {
			continue
		}
		earlier := func(inner gemm.Shape) string { return referenceOrder(target, members[:i], inner) }
		if order := m.spec.ReferenceOrder(target, shape, earlier); order != "" {
			return order
		}
	}
	return ""
}

// Loads reports whether this platform can load a stored entrant, if the set has its family.
func (s *Set) Loads(e cache.Entrant) bool {
	spec := builtIn(e.Family)
	return spec == nil || spec.Loads == nil || spec.Loads(s.Target, e.Name)
}

// Unchanged reports whether the set has a family, and the family's kernels for a shape are the same as they
// were in an earlier version.
func (s *Set) Unchanged(name, earlier string, shape gemm.Shape) bool {
	switch member := s.Member(name); {
	case member == nil:
		return false
	case member.version == earlier:
		return true
	default:
		return member.spec.Unchanged != nil && member.spec.Unchanged(s.Target, shape, earlier)
	}
}
