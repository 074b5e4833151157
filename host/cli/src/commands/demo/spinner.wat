;; A connector whose `send` never returns.
(component
  (core module $code
    (memory (export "memory") 1)
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) i32.const 1024)
    (func (export "send") (param i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32 i32) (result i32)
      (loop $forever (br $forever))
      unreachable))
  (core instance $guest (instantiate $code))

  ;; The types of `send`, as defined in wit/types.wit.
  (type $format (enum "plain" "markdown"))
  (type $file (record (field "handle" u32) (field "filename" string) (field "media-type" string) (field "size" u64)
    (field "metadata" string)))
  (type $outbound (record (field "destination" string) (field "thread-id" string) (field "reply-to" string)
    (field "parts" (list string)) (field "format" $format) (field "files" (list $file)) (field "key" string)
    (field "metadata" string)))
  (type $delivery (record (field "message-ids" (list string)) (field "metadata" string)))
  (type $error-kind (enum "failed" "fatal" "unsupported" "outcome-unknown"))
  (type $error (record (field "kind" $error-kind) (field "message" string) (field "retry-after-ms" (option u64))
    (field "delivered" (list string)) (field "metadata" string)))

  (func $send (param "message" $outbound) (result (result $delivery (error $error)))
    (canon lift (core func $guest "send") (memory (core memory $guest "memory")) (realloc (core func $guest "realloc"))))
  (instance $sender
    (export "format" (type $format))
    (export "file" (type $file))
    (export "outbound" (type $outbound))
    (export "delivery" (type $delivery))
    (export "error-kind" (type $error-kind))
    (export "error" (type $error))
    (export "send" (func $send)))
  (export "chanbox:connector/sender@1.0.0" (instance $sender)))
