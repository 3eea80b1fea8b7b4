; Written by `make runtime` from memory.c. Do not edit. 279e7c9122ff11d7

%memory.struct.own_heap = type { ptr, ptr, i64 }
%memory.struct.own_block = type { ptr, i64, i32, i32 }
%memory.struct.own_error = type { i32, [1020 x i8] }

@memory..str = private unnamed_addr constant [45 x i8] c"cannot allocate %llu bytes of scratch memory\00", align 1
@memory..str.1 = private unnamed_addr constant [1 x i8] zeroinitializer, align 1

define ptr @own_take(ptr noundef %0, i64 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  %4 = load ptr, ptr %3, align 8
  %5 = icmp eq ptr %4, null
  br i1 %5, label %42, label %6

6:
  %7 = lshr i64 %1, 1
  br label %8

8:
  %9 = phi ptr [ %4, %6 ], [ %32, %27 ]
  %10 = phi ptr [ null, %6 ], [ %28, %27 ]
  %11 = phi ptr [ %3, %6 ], [ %9, %27 ]
  %12 = phi ptr [ null, %6 ], [ %31, %27 ]
  %13 = getelementptr inbounds %memory.struct.own_block, ptr %9, i64 0, i32 1
  %14 = load i64, ptr %13, align 8
  %15 = icmp ult i64 %14, %1
  %16 = lshr i64 %14, 2
  %17 = icmp ugt i64 %16, %1
  %18 = or i1 %15, %17
  br i1 %18, label %27, label %19

19:
  %20 = icmp eq ptr %10, null
  br i1 %20, label %26, label %21

21:
  %22 = load ptr, ptr %10, align 8
  %23 = getelementptr inbounds %memory.struct.own_block, ptr %22, i64 0, i32 1
  %24 = load i64, ptr %23, align 8
  %25 = icmp ult i64 %14, %24
  br i1 %25, label %26, label %27

26:
  br label %27

27:
  %28 = phi ptr [ %11, %26 ], [ %10, %21 ], [ %10, %8 ]
  %29 = icmp ugt i64 %14, %7
  %30 = and i1 %15, %29
  %31 = select i1 %30, ptr %11, ptr %12
  %32 = load ptr, ptr %9, align 8
  %33 = icmp eq ptr %32, null
  br i1 %33, label %34, label %8

34:
  %35 = icmp eq ptr %28, null
  %36 = icmp ne ptr %31, null
  %37 = select i1 %35, i1 %36, i1 false
  br i1 %37, label %38, label %39

38:
  tail call fastcc void @memory.own_discard(ptr noundef %0, ptr noundef nonnull %31, i32 noundef 1)
  br label %42

39:
  br i1 %35, label %42, label %40

40:
  %41 = tail call fastcc ptr @memory.own_unlink(ptr noundef nonnull %28)
  br label %44

42:
  %43 = tail call fastcc ptr @memory.own_new_block(ptr noundef %0, i64 noundef %1)
  br label %44

44:
  %45 = phi ptr [ %41, %40 ], [ %43, %42 ]
  %46 = icmp eq ptr %45, null
  br i1 %46, label %47, label %52

47:
  %48 = tail call fastcc ptr @memory.own_error()
  %49 = getelementptr inbounds %memory.struct.own_error, ptr %48, i64 0, i32 1
  %50 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %49, i64 noundef 1020, ptr noundef nonnull @memory..str, i64 noundef %1)
  %51 = tail call fastcc ptr @memory.own_error()
  store i32 2, ptr %51, align 4
  br label %56

52:
  %53 = getelementptr inbounds %memory.struct.own_block, ptr %45, i64 0, i32 2
  store i32 1, ptr %53, align 8
  %54 = getelementptr inbounds %memory.struct.own_block, ptr %45, i64 0, i32 3
  store i32 0, ptr %54, align 4
  tail call fastcc void @memory.own_push(ptr noundef %0, ptr noundef nonnull %45)
  %55 = getelementptr inbounds i8, ptr %45, i64 64
  br label %56

56:
  %57 = phi ptr [ %55, %52 ], [ null, %47 ]
  ret ptr %57
}

define internal fastcc void @memory.own_discard(ptr nocapture noundef %0, ptr nocapture noundef %1, i32 noundef %2) unnamed_addr nounwind uwtable "plain" {
  %4 = tail call fastcc ptr @memory.own_unlink(ptr noundef %1)
  %5 = ptrtoint ptr %4 to i64
  %6 = and i64 %5, -65536
  %7 = add i64 %6, 65536
  %8 = getelementptr inbounds %memory.struct.own_block, ptr %4, i64 0, i32 1
  %9 = load i64, ptr %8, align 8
  %10 = add i64 %9, %5
  %11 = and i64 %10, -65536
  %12 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 2
  %13 = load i64, ptr %12, align 8
  %14 = sub i64 %13, %9
  store i64 %14, ptr %12, align 8
  %15 = icmp ne i32 %2, 0
  %16 = icmp ugt i64 %11, %7
  %17 = select i1 %15, i1 %16, i1 false
  br i1 %17, label %18, label %22

18:
  %19 = inttoptr i64 %7 to ptr
  %20 = sub i64 %11, %7
  %21 = tail call i32 @madvise(ptr noundef %19, i64 noundef %20, i32 noundef 4)
  br label %22

22:
  tail call void @free(ptr noundef nonnull %4)
  ret void
}

define internal fastcc ptr @memory.own_unlink(ptr nocapture noundef %0) unnamed_addr nounwind uwtable "plain" {
  %2 = load ptr, ptr %0, align 8
  %3 = load ptr, ptr %2, align 8
  store ptr %3, ptr %0, align 8
  ret ptr %2
}

define internal fastcc ptr @memory.own_new_block(ptr nocapture noundef %0, i64 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = alloca ptr, align 8
  %4 = icmp ult i64 %1, 16777216
  br i1 %4, label %7, label %5

5:
  %6 = tail call i64 @own_memory_limit(ptr noundef nonnull @memory..str.1)
  br label %7

7:
  %8 = phi i64 [ %6, %5 ], [ -1, %2 ]
  %9 = icmp ult i64 %8, %1
  %10 = icmp ugt i64 %1, 4611686018427387903
  %11 = or i1 %10, %9
  br i1 %11, label %32, label %12

12:
  store ptr null, ptr %3, align 8
  %13 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 2
  %14 = add nuw nsw i64 %1, 64
  %15 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  br label %16

16:
  %17 = load i64, ptr %13, align 8
  %18 = add i64 %17, %1
  %19 = icmp ugt i64 %18, %8
  br i1 %19, label %23, label %20

20:
  %21 = call i32 @posix_memalign(ptr noundef nonnull %3, i64 noundef 64, i64 noundef %14)
  %22 = icmp eq i32 %21, 0
  br i1 %22, label %27, label %23

23:
  %24 = load ptr, ptr %15, align 8
  %25 = icmp eq ptr %24, null
  br i1 %25, label %32, label %26

26:
  call fastcc void @memory.own_discard(ptr noundef nonnull %0, ptr noundef nonnull %15, i32 noundef 1)
  br label %16

27:
  %28 = load i64, ptr %13, align 8
  %29 = add i64 %28, %1
  store i64 %29, ptr %13, align 8
  %30 = load ptr, ptr %3, align 8
  %31 = getelementptr inbounds %memory.struct.own_block, ptr %30, i64 0, i32 1
  store i64 %1, ptr %31, align 8
  br label %32

32:
  %33 = phi ptr [ %30, %27 ], [ null, %7 ], [ null, %23 ]
  ret ptr %33
}

declare noundef i32 @snprintf(ptr noalias nocapture noundef writeonly, i64 noundef, ptr nocapture noundef readonly, ...) local_unnamed_addr

define internal fastcc ptr @memory.own_error() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  ret ptr %1
}

define internal fastcc void @memory.own_push(ptr nocapture noundef %0, ptr noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = load ptr, ptr %0, align 8
  store ptr %3, ptr %1, align 8
  store ptr %1, ptr %0, align 8
  ret void
}

define void @own_retain(ptr noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = tail call fastcc ptr @memory.own_block_of(ptr noundef %0)
  %3 = getelementptr inbounds %memory.struct.own_block, ptr %2, i64 0, i32 2
  %4 = load i32, ptr %3, align 8
  %5 = add nsw i32 %4, 1
  store i32 %5, ptr %3, align 8
  ret void
}

define internal fastcc nonnull ptr @memory.own_block_of(ptr noundef readnone %0) unnamed_addr nounwind uwtable "plain" {
  %2 = getelementptr inbounds i8, ptr %0, i64 -64
  ret ptr %2
}

define void @own_release(ptr nocapture noundef %0, ptr noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = tail call fastcc ptr @memory.own_block_of(ptr noundef %1)
  %4 = getelementptr inbounds %memory.struct.own_block, ptr %3, i64 0, i32 2
  %5 = load i32, ptr %4, align 8
  %6 = add nsw i32 %5, -1
  store i32 %6, ptr %4, align 8
  %7 = icmp eq i32 %6, 0
  br i1 %7, label %8, label %15

8:
  %9 = phi ptr [ %10, %8 ], [ %0, %2 ]
  %10 = load ptr, ptr %9, align 8
  %11 = icmp eq ptr %10, %3
  br i1 %11, label %12, label %8

12:
  %13 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  %14 = tail call fastcc ptr @memory.own_unlink(ptr noundef nonnull %9)
  tail call fastcc void @memory.own_push(ptr noundef nonnull %13, ptr noundef %14)
  br label %15

15:
  ret void
}

define void @own_release_all(ptr nocapture noundef %0, i32 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = icmp eq i32 %1, 0
  br i1 %3, label %4, label %10

4:
  %5 = phi ptr [ %0, %2 ], [ %14, %10 ]
  %6 = load ptr, ptr %5, align 8
  %7 = icmp eq ptr %6, null
  br i1 %7, label %20, label %8

8:
  %9 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  br label %16

10:
  %11 = phi ptr [ %14, %10 ], [ %0, %2 ]
  %12 = phi i32 [ %13, %10 ], [ %1, %2 ]
  %13 = add nsw i32 %12, -1
  %14 = load ptr, ptr %11, align 8
  %15 = icmp eq i32 %13, 0
  br i1 %15, label %4, label %10

16:
  %17 = tail call fastcc ptr @memory.own_unlink(ptr noundef nonnull %5)
  tail call fastcc void @memory.own_push(ptr noundef nonnull %9, ptr noundef %17)
  %18 = load ptr, ptr %5, align 8
  %19 = icmp eq ptr %18, null
  br i1 %19, label %20, label %16

20:
  ret void
}

define void @own_trim(ptr nocapture noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  %3 = load ptr, ptr %2, align 8
  %4 = icmp eq ptr %3, null
  br i1 %4, label %17, label %5

5:
  %6 = phi ptr [ %15, %13 ], [ %3, %1 ]
  %7 = phi ptr [ %14, %13 ], [ %2, %1 ]
  %8 = getelementptr inbounds %memory.struct.own_block, ptr %6, i64 0, i32 3
  %9 = load i32, ptr %8, align 4
  %10 = add nsw i32 %9, 1
  store i32 %10, ptr %8, align 4
  %11 = icmp sgt i32 %9, 7
  br i1 %11, label %12, label %13

12:
  tail call fastcc void @memory.own_discard(ptr noundef %0, ptr noundef nonnull %7, i32 noundef 1)
  br label %13

13:
  %14 = phi ptr [ %7, %12 ], [ %6, %5 ]
  %15 = load ptr, ptr %14, align 8
  %16 = icmp eq ptr %15, null
  br i1 %16, label %17, label %5

17:
  ret void
}

define void @own_clear(ptr nocapture noundef %0, i32 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  tail call void @own_release_all(ptr noundef %0, i32 noundef 0)
  %3 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  %4 = load ptr, ptr %3, align 8
  %5 = icmp eq ptr %4, null
  br i1 %5, label %9, label %6

6:
  tail call fastcc void @memory.own_discard(ptr noundef nonnull %0, ptr noundef nonnull %3, i32 noundef %1)
  %7 = load ptr, ptr %3, align 8
  %8 = icmp eq ptr %7, null
  br i1 %8, label %9, label %6

9:
  ret void
}

declare i32 @madvise(ptr noundef, i64 noundef, i32 noundef) local_unnamed_addr

declare void @free(ptr allocptr nocapture noundef) local_unnamed_addr

declare i64 @own_memory_limit(ptr noundef) local_unnamed_addr

declare i32 @posix_memalign(ptr noundef, i64 noundef, i64 noundef) local_unnamed_addr

declare ptr @own_thread() local_unnamed_addr

