// Package types has the generic WIT types, under the names that the generated bindings use.
package types

// The tags of an [Option] and of a [Result].
const (
	OptionNone, OptionSome = 0, 1
	ResultOk, ResultErr    = 0, 1
)

// Unit is the payload of a variant case without data.
type Unit struct{}

// Option is WIT's option. Its zero value is none.
type Option[T any] struct {
	tag   uint8
	value T
}

func None[T any]() Option[T]        { return Option[T]{} }
func Some[T any](value T) Option[T] { return Option[T]{OptionSome, value} }

// NonZero returns none for the zero value, and some for any other.
func NonZero[T comparable](value T) Option[T] {
	if value == *new(T) {
		return None[T]()
	}
	return Some(value)
}

func (o Option[T]) Tag() uint8 { return o.tag }

// Some returns the value, or the zero value for none.
func (o Option[T]) Some() T { return o.value }

// Get returns the value, and whether there is one.
func (o Option[T]) Get() (T, bool) { return o.value, o.tag == OptionSome }

// Result is WIT's result.
type Result[T, E any] struct {
	tag uint8
	ok  T
	err E
}

func Ok[T, E any](value T) Result[T, E] { return Result[T, E]{tag: ResultOk, ok: value} }
func Err[T, E any](err E) Result[T, E]  { return Result[T, E]{tag: ResultErr, err: err} }

func (r Result[T, E]) Tag() uint8 { return r.tag }
func (r Result[T, E]) Ok() T      { return r.ok }
func (r Result[T, E]) Err() E     { return r.err }
