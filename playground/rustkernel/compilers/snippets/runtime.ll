; The replacements for core's panic and formatting functions. A module gets only those that it needs.
;
; Real formatting would cost every kernel dozens of registers. These functions only record the raw items of a message,
; and the host assembles it in model/messages.py. A panic uses the pseudo-instructions `panic.begin`, `panic.item` and
; `panic.exit`, which simt/panics.py expands.
;
; The first word of a `fmt::Formatter`, and of our `DebugStruct` and its kin, is the sink that takes the items.

; passes/messages.py defines these. Each takes a sink and the item's two values.
declare void @"rk.item str"(ptr, i64, i64)
declare void @"rk.item char Display"(ptr, i64, i64)
declare void @"rk.item usize Pointer"(ptr, i64, i64)
declare void @"rk.item template"(ptr, i64, i64)
declare void @"rk.item argument"(ptr, i64, i64)
declare void @"rk.item end"(ptr, i64, i64)
declare void @"rk.item open struct"(ptr, i64, i64)
declare void @"rk.item open tuple"(ptr, i64, i64)
declare void @"rk.item open list"(ptr, i64, i64)
declare void @"rk.item open set"(ptr, i64, i64)
declare void @"rk.item open map"(ptr, i64, i64)
declare void @"rk.item field"(ptr, i64, i64)
declare void @"rk.item close"(ptr, i64, i64)
declare void @"rk.item close .."(ptr, i64, i64)

@rk.panic_sink = internal global i8 0
@rk.sink_vtable = internal constant { ptr, i64, i64, ptr, ptr, ptr }
  { ptr null, i64 1, i64 1, ptr @rk.write_str, ptr @rk.write_char, ptr @rk.write_fmt }
@rk.equal = internal constant [2 x i8] c"=="
@rk.unequal = internal constant [2 x i8] c"!="
@rk.matches = internal constant [7 x i8] c"matches"

; Text

define zeroext i1 @rk.write_str(ptr %sink, ptr %text, i64 %length) alwaysinline {
  %address = ptrtoint ptr %text to i64
  call void @"rk.item str"(ptr %sink, i64 %address, i64 %length)
  ret i1 false
}

define zeroext i1 @rk.write_char(ptr %sink, i32 %letter) alwaysinline {
  %wide = zext i32 %letter to i64
  call void @"rk.item char Display"(ptr %sink, i64 %wide, i64 0)
  ret i1 false
}

define i1 @rk.format_str(ptr %formatter, ptr %text, i64 %length) alwaysinline {
  %sink = load ptr, ptr %formatter
  call i1 @rk.write_str(ptr %sink, ptr %text, i64 %length)
  ret i1 false
}

define i1 @rk.format_char(ptr %formatter, i32 %letter) alwaysinline {
  %sink = load ptr, ptr %formatter
  call i1 @rk.write_char(ptr %sink, i32 %letter)
  ret i1 false
}

define i1 @rk.format_address(i64 %address, ptr %formatter) alwaysinline {
  %sink = load ptr, ptr %formatter
  call void @"rk.item usize Pointer"(ptr %sink, i64 %address, i64 0)
  ret i1 false
}

; A `fmt::Arguments` is either a string and its tagged length, or a template and an array of (value, formatter) pairs.
define zeroext i1 @rk.write_fmt(ptr %sink, ptr %template, ptr %arguments) alwaysinline {
  %word = ptrtoint ptr %arguments to i64
  %bytes = call i64 @llvm.objectsize.i64.p0(ptr %arguments, i1 true, i1 true, i1 false)
  %size = call i64 @llvm.objectsize.i64.p0(ptr %template, i1 true, i1 true, i1 false)
  %is_text = trunc i64 %word to i1
  br i1 %is_text, label %text, label %formatted
text:
  %length = lshr i64 %word, 1
  call i1 @rk.write_str(ptr %sink, ptr %template, i64 %length)
  ret i1 false
formatted:
  %address = ptrtoint ptr %template to i64
  call void @"rk.item template"(ptr %sink, i64 %address, i64 %size)
  ; This loop is unrolled by hand, so that each formatter becomes a direct call and the array stays in registers.
  call void @rk.argument(ptr %sink, ptr %arguments, i64 %bytes, i64 0)
  call void @rk.argument(ptr %sink, ptr %arguments, i64 %bytes, i64 16)
  call void @rk.argument(ptr %sink, ptr %arguments, i64 %bytes, i64 32)
  call void @rk.argument(ptr %sink, ptr %arguments, i64 %bytes, i64 48)
  call void @rk.argument(ptr %sink, ptr %arguments, i64 %bytes, i64 64)
  call void @rk.argument(ptr %sink, ptr %arguments, i64 %bytes, i64 80)
  call void @rk.argument(ptr %sink, ptr %arguments, i64 %bytes, i64 96)
  call void @rk.argument(ptr %sink, ptr %arguments, i64 %bytes, i64 112)
  call void @"rk.item end"(ptr %sink, i64 0, i64 0)
  ret i1 false
}

define void @rk.argument(ptr %sink, ptr %arguments, i64 %bytes, i64 %offset) alwaysinline {
  %exists = icmp ult i64 %offset, %bytes
  br i1 %exists, label %next, label %done
next:
  call void @"rk.item argument"(ptr %sink, i64 0, i64 0)
  %pair = getelementptr i8, ptr %arguments, i64 %offset
  %value = load ptr, ptr %pair
  %second = getelementptr i8, ptr %pair, i64 8
  %formatter = load ptr, ptr %second
  ; A width or precision given as an argument has no value to show.
  %is_count = icmp eq ptr %value, null
  br i1 %is_count, label %done, label %show
show:
  call void @rk.show(ptr %sink, ptr %value, ptr %formatter)
  br label %done
done:
  ret void
}

define void @rk.show(ptr %sink, ptr %value, ptr %function) alwaysinline {
  %formatter = alloca { ptr, ptr, i64 }
  store { ptr, ptr, i64 } { ptr null, ptr @rk.sink_vtable, i64 0 }, ptr %formatter
  store ptr %sink, ptr %formatter
  call zeroext i1 %function(ptr %value, ptr %formatter)
  ret void
}

define void @rk.show_dyn(ptr %sink, ptr %value, ptr %vtable) alwaysinline {
  %slot = getelementptr i8, ptr %vtable, i64 24
  %function = load ptr, ptr %slot
  call void @rk.show(ptr %sink, ptr %value, ptr %function)
  ret void
}

; Replaces `fmt::write`. Nothing is really formatted, so a write to anything but one of our sinks is itself a panic.
define i1 @rk.write(ptr %sink, ptr %vtable, ptr %template, ptr %arguments) alwaysinline {
  %is_ours = icmp eq ptr %vtable, @rk.sink_vtable
  br i1 %is_ours, label %message, label %refuse
message:
  call i1 @rk.write_fmt(ptr %sink, ptr %template, ptr %arguments)
  ret i1 false
refuse:
  call void asm sideeffect "panic.begin 0, 0, write! cannot format text on a GPU", ""() nomerge
  call void asm sideeffect "panic.exit", ""() nomerge
  unreachable
}

; The builders of `Debug` output

define ptr @rk.open(ptr %builder, ptr %formatter) alwaysinline {
  %sink = load ptr, ptr %formatter
  store ptr %sink, ptr %builder
  ret ptr %sink
}

define void @rk.open_struct(ptr %builder, ptr %formatter, ptr %name, i64 %length) alwaysinline {
  %sink = call ptr @rk.open(ptr %builder, ptr %formatter)
  %address = ptrtoint ptr %name to i64
  call void @"rk.item open struct"(ptr %sink, i64 %address, i64 %length)
  ret void
}

define void @rk.open_tuple(ptr %builder, ptr %formatter, ptr %name, i64 %length) alwaysinline {
  %sink = call ptr @rk.open(ptr %builder, ptr %formatter)
  %address = ptrtoint ptr %name to i64
  call void @"rk.item open tuple"(ptr %sink, i64 %address, i64 %length)
  ret void
}

define void @rk.open_list(ptr %builder, ptr %formatter) alwaysinline {
  %sink = call ptr @rk.open(ptr %builder, ptr %formatter)
  call void @"rk.item open list"(ptr %sink, i64 0, i64 0)
  ret void
}

define void @rk.open_set(ptr %builder, ptr %formatter) alwaysinline {
  %sink = call ptr @rk.open(ptr %builder, ptr %formatter)
  call void @"rk.item open set"(ptr %sink, i64 0, i64 0)
  ret void
}

define void @rk.open_map(ptr %builder, ptr %formatter) alwaysinline {
  %sink = call ptr @rk.open(ptr %builder, ptr %formatter)
  call void @"rk.item open map"(ptr %sink, i64 0, i64 0)
  ret void
}

define ptr @rk.field(ptr %builder, ptr %name, i64 %length, ptr %value, ptr %vtable) alwaysinline {
  %sink = load ptr, ptr %builder
  %address = ptrtoint ptr %name to i64
  call void @"rk.item field"(ptr %sink, i64 %address, i64 %length)
  call void @rk.show_dyn(ptr %sink, ptr %value, ptr %vtable)
  ret ptr %builder
}

define ptr @rk.entry(ptr %builder, ptr %value, ptr %vtable) alwaysinline {
  call ptr @rk.field(ptr %builder, ptr null, i64 0, ptr %value, ptr %vtable)
  ret ptr %builder
}

define ptr @rk.pair(ptr %builder, ptr %key, ptr %key.vtable, ptr %value, ptr %value.vtable) alwaysinline {
  call ptr @rk.entry(ptr %builder, ptr %key, ptr %key.vtable)
  call ptr @rk.entry(ptr %builder, ptr %value, ptr %value.vtable)
  ret ptr %builder
}

define i1 @rk.finish(ptr %builder) alwaysinline {
  %sink = load ptr, ptr %builder
  call void @"rk.item close"(ptr %sink, i64 0, i64 0)
  ret i1 false
}

define i1 @rk.finish_non_exhaustive(ptr %builder) alwaysinline {
  %sink = load ptr, ptr %builder
  call void @"rk.item close .."(ptr %sink, i64 0, i64 0)
  ret i1 false
}

; For a type with over five fields, a derived `Debug` passes an array of `&str` and an array of `&dyn Debug`.
define i1 @rk.long_struct(ptr %formatter, ptr %name, i64 %length, ptr %names, i64 %count, ptr %values) alwaysinline {
  %builder = alloca ptr
  call void @rk.open_struct(ptr %builder, ptr %formatter, ptr %name, i64 %length)
  call void @rk.fields(ptr %builder, i1 true, ptr %names, ptr %values, i64 %count)
  ret i1 false
}

define i1 @rk.long_tuple(ptr %formatter, ptr %name, i64 %length, ptr %values, i64 %count) alwaysinline {
  %builder = alloca ptr
  call void @rk.open_tuple(ptr %builder, ptr %formatter, ptr %name, i64 %length)
  call void @rk.fields(ptr %builder, i1 false, ptr %values, ptr %values, i64 %count)
  ret i1 false
}

define void @rk.fields(ptr %builder, i1 %has_names, ptr %names, ptr %values, i64 %count) alwaysinline {
start:
  br label %loop
loop:
  %i = phi i64 [ 0, %start ], [ %following, %loop ]
  %name.at = getelementptr { ptr, i64 }, ptr %names, i64 %i
  %length.at = getelementptr { ptr, i64 }, ptr %names, i64 %i, i32 1
  %value.at = getelementptr { ptr, ptr }, ptr %values, i64 %i
  %vtable.at = getelementptr { ptr, ptr }, ptr %values, i64 %i, i32 1
  %name = load ptr, ptr %name.at
  %length = load i64, ptr %length.at
  %value = load ptr, ptr %value.at
  %vtable = load ptr, ptr %vtable.at
  %shown.name = select i1 %has_names, ptr %name, ptr null
  %shown.length = select i1 %has_names, i64 %length, i64 0
  call ptr @rk.field(ptr %builder, ptr %shown.name, i64 %shown.length, ptr %value, ptr %vtable)
  %following = add i64 %i, 1
  %is_over = icmp uge i64 %following, %count
  br i1 %is_over, label %done, label %loop, !llvm.loop !0
done:
  call i1 @rk.finish(ptr %builder)
  ret void
}

; Only once the loop is unrolled are the calls through the vtables direct.
!0 = distinct !{!0, !{!"llvm.loop.unroll.full"}}

; Panics

define void @rk.panic_text(ptr %text, i64 %length) alwaysinline {
  call void asm sideeffect "panic.begin 0, 0, ", ""() nomerge
  call i1 @rk.write_str(ptr @rk.panic_sink, ptr %text, i64 %length)
  ret void
}

define void @rk.panic_fmt(ptr %template, ptr %arguments) alwaysinline {
  call void asm sideeffect "panic.begin 0, 0, ", ""() nomerge
  call i1 @rk.write_fmt(ptr @rk.panic_sink, ptr %template, ptr %arguments)
  ret void
}

define void @rk.unwrap_error(ptr %text, i64 %length, ptr %error, ptr %vtable) alwaysinline {
  call void @rk.panic_text(ptr %text, i64 %length)
  call void asm sideeffect "panic.item 0, 0, literal : ", ""() nomerge
  call void @rk.show_dyn(ptr @rk.panic_sink, ptr %error, ptr %vtable)
  ret void
}

define void @rk.assert_failed(
  i8 %kind, ptr %left, ptr %left.vtable, ptr %right, ptr %right.vtable, ptr %template, ptr %arguments
) alwaysinline {
  call void asm sideeffect "panic.begin 0, 0, assertion `left ", ""() nomerge
  %is_equal = icmp eq i8 %kind, 0
  %is_matches = icmp eq i8 %kind, 2
  %other = select i1 %is_matches, ptr @rk.matches, ptr @rk.unequal
  %operator = select i1 %is_equal, ptr @rk.equal, ptr %other
  %length = select i1 %is_matches, i64 7, i64 2
  call i1 @rk.write_str(ptr @rk.panic_sink, ptr %operator, i64 %length)
  call void asm sideeffect "panic.item 0, 0, literal  right` failed", ""() nomerge
  %is_bare = icmp eq ptr %template, null
  br i1 %is_bare, label %values, label %message
message:
  call void asm sideeffect "panic.item 0, 0, literal : ", ""() nomerge
  call i1 @rk.write_fmt(ptr @rk.panic_sink, ptr %template, ptr %arguments)
  br label %values
values:
  call void asm sideeffect "panic.item 0, 0, literal \5Cn  left: ", ""() nomerge
  call void @rk.show_dyn(ptr @rk.panic_sink, ptr %left, ptr %left.vtable)
  call void asm sideeffect "panic.item 0, 0, literal \5Cn right: ", ""() nomerge
  call void @rk.show_dyn(ptr @rk.panic_sink, ptr %right, ptr %right.vtable)
  ret void
}

; `dbg!`, and a `gpu_printf!` that has a `{:?}`

; A message is formatted twice. The first time only counts its items, so that it can reserve one record in the print
; log, and is saved whole or not at all. The sink is the address of the next item, and the address at which they end.
define void @rk.print(ptr %template, ptr %arguments, i1 %is_dbg) alwaysinline {
  %sink = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %sink
  call i1 @rk.write_fmt(ptr %sink, ptr %template, ptr %arguments)
  %needed = load i64, ptr %sink
  %items = call i64 @llvm.umin.i64(i64 %needed, i64 MESSAGE_CAPACITY)
  %size = add i64 %items, 24
  %whole = add i64 %size, 16
  %log = call ptr addrspace(1) asm "mov.u64 $0, LOG_SYMBOL;", "=l"()
  %calls = getelementptr i64, ptr addrspace(1) %log, i64 1
  atomicrmw add ptr addrspace(1) %calls, i64 1 monotonic
  %start = atomicrmw add ptr addrspace(1) %log, i64 %whole monotonic
  %stop = add i64 %start, %whole
  %fits = icmp ule i64 %stop, LOG_CAPACITY
  br i1 %fits, label %write, label %done
write:
  %offset = add i64 %start, 16
  %record = getelementptr i8, ptr addrspace(1) %log, i64 %offset
  %tag = select i1 %is_dbg, [2 x i64] [i64 DBG_TAG, i64 0], [2 x i64] [i64 MESSAGE_TAG, i64 0]
  %header = insertvalue [2 x i64] %tag, i64 %size, 1
  store [2 x i64] %header, ptr addrspace(1) %record
  %ctaid.x = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %ctaid.y = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
  %ctaid.z = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.z()
  %tid.x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %tid.y = call i32 @llvm.nvvm.read.ptx.sreg.tid.y()
  %tid.z = call i32 @llvm.nvvm.read.ptx.sreg.tid.z()
  %with.1 = insertvalue [6 x i32] poison, i32 %ctaid.x, 0
  %with.2 = insertvalue [6 x i32] %with.1, i32 %ctaid.y, 1
  %with.3 = insertvalue [6 x i32] %with.2, i32 %ctaid.z, 2
  %with.4 = insertvalue [6 x i32] %with.3, i32 %tid.x, 3
  %with.5 = insertvalue [6 x i32] %with.4, i32 %tid.y, 4
  %with.6 = insertvalue [6 x i32] %with.5, i32 %tid.z, 5
  %coordinates = getelementptr i8, ptr addrspace(1) %record, i64 16
  store [6 x i32] %with.6, ptr addrspace(1) %coordinates
  %address = ptrtoint ptr addrspace(1) %record to i64
  %first = add i64 %address, 40
  %end = add i64 %first, %items
  %end.at = getelementptr i64, ptr %sink, i64 1
  store i64 %first, ptr %sink
  store i64 %end, ptr %end.at
  call i1 @rk.write_fmt(ptr %sink, ptr %template, ptr %arguments)
  br label %done
done:
  ret void
}

define void @rk.log_item(ptr %sink, i64 %first, i64 %second, ptr %kind) alwaysinline {
  %next = load i64, ptr %sink
  %end.at = getelementptr i64, ptr %sink, i64 1
  %end = load i64, ptr %end.at
  %following = add i64 %next, 24
  store i64 %following, ptr %sink
  %fits = icmp ult i64 %next, %end
  br i1 %fits, label %write, label %done
write:
  %at = inttoptr i64 %next to ptr addrspace(1)
  %with.1 = insertvalue { i64, i64, ptr } poison, i64 %first, 0
  %with.2 = insertvalue { i64, i64, ptr } %with.1, i64 %second, 1
  %item = insertvalue { i64, i64, ptr } %with.2, ptr %kind, 2
  store { i64, i64, ptr } %item, ptr addrspace(1) %at
  br label %done
done:
  ret void
}

; Rust compares slices with `memcmp`, and a GPU has no C library to supply it.
define i32 @rk.memcmp(ptr %a, ptr %b, i64 %length) {
start:
  br label %test
test:
  %i = phi i64 [ 0, %start ], [ %following, %compare ]
  %is_over = icmp eq i64 %i, %length
  br i1 %is_over, label %done, label %compare
compare:
  %at.a = getelementptr i8, ptr %a, i64 %i
  %at.b = getelementptr i8, ptr %b, i64 %i
  %x = load i8, ptr %at.a
  %y = load i8, ptr %at.b
  %order = call i32 @llvm.ucmp.i32.i8(i8 %x, i8 %y)
  %following = add i64 %i, 1
  %is_same = icmp eq i8 %x, %y
  br i1 %is_same, label %test, label %done
done:
  %result = phi i32 [ 0, %test ], [ %order, %compare ]
  ret i32 %result
}
