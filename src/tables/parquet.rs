//! Copies a Parquet file with more columns, and splits its rows among several outputs.
//!
//! It works on physical values, below any mapping to Arrow types, so that every type survives,
//! INT96 timestamps included. A row group that keeps all its rows is copied byte for byte.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Type as PhysicalType;
use parquet::bloom_filter::Sbbf;
use parquet::column::reader::get_typed_column_reader;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{self, DataType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{ChunkReader, FileReader, RowGroupReader, SerializedFileReader};
use parquet::file::writer::{
    SerializedColumnWriter, SerializedFileWriter, SerializedRowGroupWriter,
};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::parquet_schema::{NullStructs, merge_groups};

/// The approximate size of the rows that are decoded at a time when filtering.
const BATCH_BYTES: usize = 1 << 20;

/// Where a column of the outputs comes from.
enum ColumnSource {
    /// The column with this index in the patch.
    Patch(usize),
    Input {
        index: usize,
        null_structs: NullStructs,
        /// Whether the caller has already validated its pages by reading them.
        is_validated: bool,
    },
}

/// A copy in progress.
///
/// The new columns come from a patch: a Parquet file in memory, with at most one row group, that
/// holds their values for one output's rows. A patch column whose path the input has replaces it.
pub struct ParquetCopier<W: Write + Send> {
    file: File,
    reader: SerializedFileReader<File>,
    schema: Arc<Type>,
    properties: Arc<WriterProperties>,
    sources: Vec<ColumnSource>,
    writers: Vec<SerializedFileWriter<W>>,
}

impl<W: Write + Send> ParquetCopier<W> {
    /// Starts a copy of `file` whose schema also has the columns of `patch`. `validated_columns`
    /// are dotted names.
    pub fn new(file: File, patch: Bytes, validated_columns: &[String]) -> Result<Self> {
        let reader = SerializedFileReader::new(file.try_clone()?)?;
        let (patch, metadata) = (SerializedFileReader::new(patch)?, reader.metadata());
        let [input, patch] = [metadata, patch.metadata()].map(|x| x.file_metadata().schema_descr());
        let schema = Arc::new(merge_groups(input.root_schema(), patch.root_schema())?);
        let (mut sources, mut index) = (Vec::new(), 0);
        for column in SchemaDescriptor::new(schema.clone()).columns() {
            let path = column.path();
            sources.push(match patch.columns().iter().position(|x| x.path() == path) {
                Some(patch_index) => ColumnSource::Patch(patch_index),
                None => ColumnSource::Input {
                    index,
                    null_structs: NullStructs::find(
                        input.root_schema(),
                        patch.root_schema(),
                        path.parts(),
                    ),
                    is_validated: (1..=path.parts().len())
                        .any(|depth| validated_columns.contains(&path.parts()[..depth].join("."))),
                },
            });
            index += usize::from(input.columns().get(index).is_some_and(|x| x.path() == path));
        }

        let mut properties = WriterProperties::builder()
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        // Readers choose their workarounds for a writer's bugs by this name.
        if let Some(created_by) = metadata.file_metadata().created_by() {
            properties = properties.set_created_by(created_by.into());
        }
        if let Some(row_group) = metadata.row_groups().iter().find(|group| group.num_rows() > 0) {
            for column in row_group.columns() {
                properties = properties
                    .set_column_compression(column.column_path().clone(), column.compression());
            }
        }
        let properties = properties.build().into();
        Ok(Self { file, reader, schema, properties, sources, writers: Vec::new() })
    }

    /// Starts another output. Outputs are numbered from 0.
    pub fn add_output(&mut self, sink: W) -> Result<()> {
        let writer = SerializedFileWriter::new(sink, self.schema.clone(), self.properties.clone())?;
        self.writers.push(writer);
        Ok(())
    }

    /// Returns the input's key-value metadata.
    pub fn get_key_values(&self) -> &[KeyValue] {
        self.reader.metadata().file_metadata().key_value_metadata().map_or(&[], |pairs| pairs)
    }

    /// Writes each row of row group `index` to the output that `groups` gives it, if that output
    /// has a patch in `patches`. Each column is decoded at most once.
    pub fn copy_row_group(
        &mut self,
        index: usize,
        groups: &[i64],
        patches: &BTreeMap<usize, Bytes>,
    ) -> Result<()> {
        let input = self.reader.get_row_group(index)?;
        let (mut outputs, mut patch_groups, mut slots) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (group, writer) in self.writers.iter_mut().enumerate() {
            if let Some(patch) = patches.get(&group) {
                let reader = SerializedFileReader::new(patch.clone())?;
                patch_groups.push((patch, reader.metadata().row_group(0).clone()));
                slots.insert(group as i64, outputs.len());
                outputs.push(writer.next_row_group()?);
            }
        }
        // For each row, its index in `outputs`.
        let targets = Vec::from_iter(groups.iter().map(|group| slots.get(group).copied()));
        let is_unsplit = targets.iter().all(|&target| target == Some(0));
        for source in &self.sources {
            match *source {
                ColumnSource::Patch(index) => {
                    for (output, (patch, group)) in outputs.iter_mut().zip(&patch_groups) {
                        let row_count = group.num_rows() as usize;
                        append_chunk(output, *patch, group.column(index), row_count)?;
                    }
                }
                ColumnSource::Input { index, null_structs, is_validated } => {
                    let chunk = input.metadata().column(index);
                    let has_no_nulls =
                        chunk.statistics().is_some_and(|x| x.null_count_opt() == Some(0));
                    if !is_unsplit || (null_structs.min_definition > 0 && !has_no_nulls) {
                        split_column(&*input, index, null_structs, &targets, &mut outputs)?;
                        continue;
                    }
                    if !is_validated {
                        // Reading a page verifies its checksum.
                        input.get_column_page_reader(index)?.try_for_each(|x| x.map(drop))?;
                    }
                    append_chunk(&mut outputs[0], &self.file, chunk, targets.len())?;
                }
            }
        }
        outputs.into_iter().try_for_each(|output| output.close().map(drop))?;
        // Otherwise thousands of outputs could each hold a full buffer.
        Ok(patches.keys().try_for_each(|&group| self.writers[group].flush())?)
    }

    /// Writes the footer of output `group`, with `key_values` as its metadata.
    pub fn finish(
        &mut self,
        group: usize,
        key_values: impl Iterator<Item = KeyValue>,
    ) -> Result<()> {
        let writer = &mut self.writers[group];
        key_values.for_each(|pair| writer.append_key_value_metadata(pair));
        writer.finish().map(drop)
    }
}

/// Copies the encoded pages of one column chunk from `source`.
fn append_chunk<W: Write + Send>(
    output: &mut SerializedRowGroupWriter<W>,
    source: &impl ChunkReader,
    chunk: &ColumnChunkMetaData,
    row_count: usize,
) -> Result<()> {
    // Some old writers store offset 0, the file's magic bytes, for a chunk with no dictionary.
    let dictionary_offset = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
    let result = ColumnCloseResult {
        bytes_written: chunk.compressed_size() as u64,
        rows_written: row_count as u64,
        metadata: chunk
            .clone()
            .into_builder()
            .set_dictionary_page_offset(dictionary_offset)
            .build()?,
        bloom_filter: Sbbf::read_from_column_chunk(chunk, source)?,
        column_index: None,
        offset_index: None,
    };
    output.append_column(source, result)
}

/// A new field cannot be stored for a row in which its struct is null.
#[derive(Debug)]
pub struct NullStructError(pub String);

impl std::fmt::Display for NullStructError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "a struct is null in some rows, and its field {} is required", self.0)
    }
}

impl std::error::Error for NullStructError {}

/// Decodes one column chunk, and writes each row to the output whose index is in `targets`.
fn split_column<W: Write + Send>(
    input: &dyn RowGroupReader,
    column_index: usize,
    null_structs: NullStructs,
    targets: &[Option<usize>],
    outputs: &mut [SerializedRowGroupWriter<W>],
) -> Result<()> {
    let split = match input.metadata().column(column_index).column_type() {
        PhysicalType::BOOLEAN => split_values::<data_type::BoolType>,
        PhysicalType::INT32 => split_values::<data_type::Int32Type>,
        PhysicalType::INT64 => split_values::<data_type::Int64Type>,
        PhysicalType::INT96 => split_values::<data_type::Int96Type>,
        PhysicalType::FLOAT => split_values::<data_type::FloatType>,
        PhysicalType::DOUBLE => split_values::<data_type::DoubleType>,
        PhysicalType::BYTE_ARRAY => split_values::<data_type::ByteArrayType>,
        PhysicalType::FIXED_LEN_BYTE_ARRAY => split_values::<data_type::FixedLenByteArrayType>,
    };
    let mut writers = Vec::new();
    for output in outputs {
        writers.push(output.next_column()?.expect("the schema has this column"));
    }
    split(input, column_index, null_structs, targets, &mut writers)?;
    writers.into_iter().try_for_each(SerializedColumnWriter::close)
}

/// Decoded rows. A flat column has no repetition levels, and a required one no definition levels.
#[derive(Default)]
struct Records<T> {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    values: Vec<T>,
}

fn split_values<T: DataType>(
    input: &dyn RowGroupReader,
    column_index: usize,
    NullStructs { min_definition, is_field_required }: NullStructs,
    targets: &[Option<usize>],
    writers: &mut [SerializedColumnWriter],
) -> Result<()> {
    let chunk = input.metadata().column(column_index);
    let max_definition = chunk.column_descr().max_def_level();
    let batch_count = 1 + chunk.uncompressed_size() as usize / BATCH_BYTES;
    let mut reader = get_typed_column_reader::<T>(input.get_column_reader(column_index)?);
    for targets in targets.chunks(targets.len().div_ceil(batch_count).min(1 << 16)) {
        let Records { mut definitions, mut repetitions, mut values } = Records::default();
        let (row_count, _, level_count) = reader.read_records(
            targets.len(),
            Some(&mut definitions),
            Some(&mut repetitions),
            &mut values,
        )?;
        if row_count != targets.len() {
            return Err(ParquetError::EOF(format!("column {} lacks rows", chunk.column_path())));
        }
        let mut parts = Vec::from_iter(writers.iter().map(|_| None::<Records<T::T>>));
        let (mut values, mut row_count) = (values.into_iter(), 0);
        for level in 0..level_count {
            let (definition, repetition) = (definitions.get(level), repetitions.get(level));
            // Repetition level 0 starts a row, and only the maximum definition level has a value.
            row_count += usize::from(repetition.is_none_or(|&x| x == 0));
            let value = definition.is_none_or(|&x| x == max_definition).then(|| values.next());
            let Some(target) = targets[row_count - 1] else { continue };
            if is_field_required && definition.is_some_and(|&x| x < min_definition) {
                let error = NullStructError(chunk.column_path().to_string());
                return Err(ParquetError::External(error.into()));
            }
            let part = parts[target].get_or_insert_default();
            part.definitions.extend(definition.map(|&x| x.max(min_definition)));
            part.repetitions.extend(repetition);
            part.values.extend(value.flatten());
        }
        for (writer, part) in writers.iter_mut().zip(parts) {
            let Some(Records { definitions, repetitions, values }) = part else { continue };
            let [definitions, repetitions] = [&definitions, &repetitions]
                .map(|levels| (!levels.is_empty()).then_some(&levels[..]));
            writer.typed::<T>().write_batch(&values, definitions, repetitions)?;
        }
    }
    Ok(())
}
