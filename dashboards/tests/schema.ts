// Joins Grafana's published types for a dashboard and for each kind of panel. A test appends check(DASHBOARD) for each.

import type * as grafana from '@grafana/schema';
import type * as bars from '@grafana/schema/dist/esm/raw/composable/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen';
import type * as stat from '@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen';
import type * as timeline from '@grafana/schema/dist/esm/raw/composable/statetimeline/panelcfg/x/StateTimelinePanelCfg_types.gen';
import type * as table from '@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen';
import type * as graph from '@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen';

// As it is written in JSON, where an enum's member is its text.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
// Grafana fills in the defaults of a panel's options.
type Defaulted<T> = T extends unknown[] ? T : T extends object ? { [K in keyof T]?: Defaulted<T[K]> } : T;

type PanelOf<Type, Options, Custom = never> = Json<Omit<grafana.Panel, 'type' | 'options' | 'fieldConfig'>> & {
  type: Type;
  options?: Defaulted<Json<Options>>;
  fieldConfig?: {
    defaults: Json<Omit<grafana.FieldConfig, 'custom'>> & { custom?: Defaulted<Json<Custom>> };
    overrides: Json<grafana.FieldConfigSource['overrides']>;
  };
};

type Panel =
  | PanelOf<'bargauge', bars.Options>
  | PanelOf<'stat', stat.Options>
  | PanelOf<'state-timeline', timeline.Options, timeline.FieldConfig>
  | PanelOf<'table', table.Options, table.FieldConfig>
  | PanelOf<'timeseries', graph.Options, graph.FieldConfig>;
type Row = Omit<grafana.RowPanel, 'panels'> & { panels: Panel[] };

declare function check(dashboard: Json<Omit<grafana.Dashboard, 'panels'>> & { panels: (Panel | Row)[] }): void;
