package chanbox

import (
	"cmp"
	"encoding/json"

	files "chanbox/internal/bindings/imports/chanbox_connector_files"
	host "chanbox/internal/bindings/imports/chanbox_connector_host"
	scratch "chanbox/internal/bindings/imports/chanbox_connector_scratch"
	"chanbox/internal/wit/runtime"
	"chanbox/internal/wit/types"
)

// The levels of [Log].
const (
	LevelDebug = host.Level_Debug
	LevelInfo  = host.Level_Info
	LevelWarn  = host.Level_Warn
	LevelError = host.Level_Error
)

// Config unmarshals the channel's config into target, with defaults applied and each secret replaced by a placeholder.
func Config(target any) error {
	return json.Unmarshal([]byte(cmp.Or(runtime.InHost(host.Config), "{}")), target)
}

// CurrentConnection returns the result of Open, or false before Open has returned.
func CurrentConnection() (Connection, bool) {
	return runtime.InHost(host.CurrentConnection).Get()
}

// Log writes to the host's log, which also receives standard output and standard error.
func Log(level uint8, message string) {
	host.Log(level, toValidUTF8(message))
}

// SetCondition sets the condition key, which `chanbox status` reports until an empty message clears it.
func SetCondition(key, message string) {
	host.SetCondition(toValidUTF8(key), types.NonZero(toValidUTF8(message)))
}

// Scratch reads key from the in-memory cache that the channel's instances share. The cache is lost when the host exits.
func Scratch(key string) string {
	return runtime.InHost(func() types.Option[string] { return scratch.Get(toValidUTF8(key)) }).Some()
}

// SetScratch sets key, or removes it if value is empty. A full cache evicts its oldest entries.
func SetScratch(key, value string) error {
	_, err := callHost(func() types.Result[types.Unit, string] {
		return scratch.Set(toValidUTF8(key), types.NonZero(toValidUTF8(value)))
	})
	return err
}

// ReadFile copies up to length bytes at offset into guest memory. Uploads and downloads do not require it.
func ReadFile(file File, offset uint64, length uint32) ([]byte, error) {
	return callHost(func() types.Result[[]byte, string] { return files.Read(file.Handle, offset, length) })
}

// CreateFile creates a host-side file from content that the connector generated.
func CreateFile(filename, mediaType string, content []byte) (File, error) {
	return callHost(func() types.Result[File, string] {
		return files.Create(toValidUTF8(filename), toValidUTF8(mediaType), content)
	})
}
