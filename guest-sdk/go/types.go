package chanbox

import (
	"math"
	"strings"
	"time"

	wire "chanbox/internal/bindings/imports/chanbox_connector_types"
)

// The contract's records, which wit/types.wit documents.
type (
	ActivityState  = wire.ActivityState
	Command        = wire.Command
	Connection     = wire.Connection
	ExecutionEvent = wire.ExecutionEvent
	File           = wire.File
	Outbound       = wire.Outbound
	Verdict        = wire.Verdict
	WebhookRequest = wire.WebhookRequest
)

// The formats of an [Outbound].
const (
	FormatPlain    = wire.Format_Plain
	FormatMarkdown = wire.Format_Markdown
)

// The phases of an [ExecutionEvent].
const (
	PhaseRunStarted         = wire.Phase_RunStarted
	PhaseToolRequested      = wire.Phase_ToolRequested
	PhaseToolCompleted      = wire.Phase_ToolCompleted
	PhaseWaitingForApproval = wire.Phase_WaitingForApproval
	PhaseCompleted          = wire.Phase_Completed
	PhaseFailed             = wire.Phase_Failed
	PhaseCancelled          = wire.Phase_Cancelled
)

// The admission results of an [Entry].
const (
	VerdictAccepted    = wire.Verdict_Accepted
	VerdictDuplicate   = wire.Verdict_Duplicate
	VerdictDenied      = wire.Verdict_Denied
	VerdictQuarantined = wire.Verdict_Quarantined
	VerdictStale       = wire.Verdict_Stale
)

// toValidUTF8 replaces invalid byte sequences in text, because the host traps on a string that is not UTF-8.
func toValidUTF8(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}

func toMilliseconds(duration time.Duration) uint32 {
	return uint32(min(max(duration.Milliseconds(), 0), math.MaxUint32))
}
